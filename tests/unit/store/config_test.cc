#include "daemon/config/config.h"

#include "daemon/sources/pt/pt.h"
#include "daemon/sources/sampling/sampling.h"
#include "daemon/tables/tables.h"
#include "tests/unit/store/scratch.h"

namespace itrace {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

Result<Config> load_file(const std::string& path) {
  return load_config(path, default_source_configs());
}

Result<Config> load(const std::string& text, const std::string& drop_in = "") {
  const Scratch scratch;
  scratch.write("conf.d/50-local.toml", drop_in);
  return load_file(scratch.write("itraced.toml", text));
}

const PtConfig& pt(const Config& config) {
  return dynamic_cast<const PtConfig&>(config.source("pt"));
}

const SamplingConfig& sampling(const Config& config) {
  return dynamic_cast<const SamplingConfig&>(config.source("sampling"));
}

auto fields_of(const SourceConfig& source) {
  return std::tuple{source.enabled, source.cpus.kind, source.buffer_per_cpu};
}

auto fields_of(const Config& c) {
  return std::tuple{c.memory_limit,
                    c.log_level,
                    fields_of(pt(c)),
                    pt(c).cycle_accurate,
                    fields_of(sampling(c)),
                    sampling(c).frequency,
                    sampling(c).stacks,
                    sampling(c).stack_size,
                    fields_of(c.source("scheduler")),
                    c.privacy,
                    c.store.max_size,
                    c.store.keep_free,
                    c.store.max_age,
                    c.code.max_file_size,
                    c.code.max_per_user,
                    c.code.max_total,
                    c.triggers,
                    c.remote,
                    c.bundles,
                    c.dbus,
                    c.metrics_listen};
}

TEST(Config, TheShippedFileHoldsTheDefaults) {
  const Config defaults = must(load(""));
  EXPECT_TRUE(fields_of(must(load_file("config/itraced.toml"))) == fields_of(defaults));
  EXPECT_TRUE(defaults.triggers.at("crash").enabled);
  EXPECT_EQ(defaults.triggers.at("oom").on, TriggerKind::kOom);
  EXPECT_FALSE(defaults.triggers.at("request").enabled);
}

TEST(Config, SizesReadAsPeopleWriteThem) {
  for (const std::string size : {"'2M'", "'2MiB'", "'2 MB'", "2097152", "2_097_152", "'2048k'"}) {
    const Config config = must(load("\xEF\xBB\xBF[pt]\r\nbuffer_per_cpu = " + size + "\r\n"));
    EXPECT_EQ(pt(config).buffer_per_cpu, 2 * kMiB) << size;
  }
}

TEST(Config, ReadsEveryKindOfValue) {
  const Config config = must(load(R"(
    memory_limit = "0.5 %"
    log_level = "debug"
    pt = { enabled = true, cpus = [0, "2-3"] }
    sampling.stacks = "frame-pointer"
    scheduler.cpus = "all"
    privacy.exclude = "comm=vault"
    store = { max_size = "1G", keep_free = 0, max_age = "36h" }
    trigger.slow = { binary = "/bin/x", symbol = "a::b", offset = [0x10, "0x20"], rate = "1/10s" }
    [remote.roles]
    "on call" = ["take", "read"]
    ops.example.com = "administer"
  )"));
  EXPECT_EQ(config.memory_limit.of(1000), 5U);
  EXPECT_EQ(config.log_level, log::Level::kDebug);
  EXPECT_EQ(pt(config).enabled, Enabled::kRequired);
  EXPECT_THAT(pt(config).cpus.listed, ElementsAre(0, 2, 3));
  EXPECT_EQ(sampling(config).stacks, Stacks::kFramePointer);
  EXPECT_EQ(config.source("scheduler").cpus.kind, CpuChoice::Kind::kAll);
  EXPECT_THAT(config.privacy.exclude.text(), ElementsAre("comm=vault"));
  EXPECT_EQ(config.store.max_size.of(1), kGiB);
  EXPECT_EQ(config.store.max_age, std::chrono::hours{36});
  const TriggerConfig& slow = config.triggers.at("slow");
  EXPECT_EQ(slow.on, TriggerKind::kFunction);
  EXPECT_EQ(slow.function, "a::b");
  EXPECT_THAT(slow.offsets, ElementsAre(16, 32));
  EXPECT_EQ(slow.rate.text(), "1/10s");
  EXPECT_THAT(config.remote.roles.at("on call"), ElementsAre(Role::kTake, Role::kRead));
  EXPECT_THAT(config.remote.roles.at("ops.example.com"), ElementsAre(Role::kAdminister));
}

TEST(Config, DropInsOverrideKeyByKeyInTheOrderOfTheirNames) {
  const Scratch scratch;
  scratch.write("conf.d/20.toml", "[sampling]\nfrequency = 20\n[trigger.request]");
  scratch.write("conf.d/10.toml", "[sampling]\nfrequency = 10\n[trigger.crash]\nrate = '9/h'");
  scratch.write("conf.d/30.toml.dpkg-old", "not toml");
  scratch.write("conf.d/40.toml", "remote.key = 'tls/key.pem'");
  const Config config = must(load_file(scratch.write(
      "main.toml",
      "[sampling]\nfrequency = 1\nstack_size = 512\n[trigger.crash]\nenabled = false")));
  EXPECT_EQ(sampling(config).frequency, 20U);
  EXPECT_EQ(sampling(config).stack_size, 512U);
  EXPECT_EQ(config.triggers.at("crash").rate.text(), "9/h");
  EXPECT_FALSE(config.triggers.at("crash").enabled);
  EXPECT_TRUE(config.triggers.at("request").enabled);
  EXPECT_EQ(config.remote.key, scratch / "conf.d/tls/key.pem");
}

TEST(Config, AnErrorNamesTheFileTheLineAndTheFix) {
  const std::vector<std::array<std::string, 3>> cases{
      {"[pt]\nbufer_per_cpu = '4M'", ":2: pt.bufer_per_cpu", "did you mean \"buffer_per_cpu\"?"},
      {"\n[samplng]", ":2: samplng: unknown table", "did you mean \"sampling\"?"},
      {"[pt]\n\nmemory_limit = '1%'", ":3: pt.memory_limit", "it belongs above the first table"},
      {"frequency = 9", ":1: frequency", "it belongs under [sampling] or under [history]"},
      {"[pt]\nbuffer_per_cpu = '3M'", ":2: ", "use \"2M\" or \"4M\""},
      {"[pt]\nbuffer_per_cpu = 4M # x", ":2: ", "put the value in quotes: buffer_per_cpu = \"4M\""},
      {"[pt]\ncpus = “all”", ":2: ", R"(write key = "value", or key = ["one", "two"])"},
      {"pt = true", ":1: pt: is a table", "write [pt], with its keys below"},
      {"remote = 1", ":1: remote: is a table", "write [remote], with its keys below"},
      {"memory_limit = 2", ":1: ", "or a share like \"10%\""},
      {"memory_limit = 'nan%'", ":1: ", "up to \"100%\""},
      {"[sampling]\nfrequency = -1", ":2: ", "from 1 to 10000"},
      {"[sampling]\nstacks = 'drawf'", ":2: ", "did you mean \"dwarf\"?"},
      {"[store]\nmax_age = 14", ":2: ", "2h or 14d"},
      {"[store]\nmax_age = ['1d']", ":2: ", "remove the brackets"},
      {"[[trigger]]\non = 'crash'", ":1: ", "like [trigger.NAME]"},
      {"\n[trigger.mine]\nrate = '1/s'", ":2: trigger.mine", "or \"exit\""},
      {"[trigger.crash]\nrate = '0/min'", ":2: ", "or \"1/10s\""},
      {"[trigger.crash]\nunit = 'a'", ":2: ", "did you mean match = [\"unit=a\"]?"},
      {"[trigger.oom]\nhandled = true", ":1: trigger.oom", "remove it"},
      {"[trigger.'a b']\non = 'oom'", ":1: ", "'-' and '_'"},
      {"[remote]\nlisten = 7443", ":2: ", "or \"[::1]:7443\""},
      {"[remote]\nlisten = '[::]:1'", ":2: remote.listen", "certificate, key and client_ca"},
      {"[remote.roles]\nme = ['admin']", ":2: ", "did you mean \"administer\"?"},
      {"[pt]\ncpus = 1\ncpus = 2", ":3: ", "keep only one of the two"},
  };
  for (const auto& [text, place, fix] : cases) {
    const std::string error = error_of(load("", text));
    EXPECT_THAT(error, HasSubstr("/conf.d/50-local.toml" + place)) << text;
    EXPECT_THAT(error, EndsWith(fix)) << text;
  }
  EXPECT_THAT(error_of(load_file("/no/such.toml")), HasSubstr("/no/such.toml"));
}

TEST(Config, ASettingThatWouldNotDoWhatItSaysIsRefusedWithTheFix) {
  const Scratch scratch;
  const std::string real = scratch.write("real", "\177ELF");
  ASSERT_EQ(::symlink(real.c_str(), (scratch / "link").c_str()), 0);
  const auto exclude = [](const std::string& term) { return "privacy.exclude = ['" + term + "']"; };
  const std::vector<std::array<std::string, 2>> cases{
      {exclude("exe=" + (scratch / "link")), "write exe=" + real},
      {exclude("exe=" + scratch.write("script", "#!/bin/sh")), "write comm=script"},
      {exclude("exe=/etc"), "write exe=/etc/*"},
      {exclude("exe=sshd"), "exe=*/sshd"},
      {exclude("comm=a,b"), "a match of its own"},
      {exclude("comm=a uid=0"), "a match of its own"},
      {exclude("uid=!0"), "uid=1-4294967295"},
      {exclude("cgroup=system.slice"), "write cgroup=/system.slice"},
      {"trigger.crash.match = ['SIGSEGV']", "a match chooses processes"},
      {"trigger.crash.match = ['!sshd']", "cannot be negated"},
      {"store.max_age = '1M'", "30d or 1min"},
      {"store.max_age = '1m'", "min"},
      {"store.keep_free = 10", "10%"},
      {"trigger.Crash.enabled = false", "in lower case"},
  };
  for (const auto& [text, fix] : cases) EXPECT_THAT(error_of(load(text)), HasSubstr(fix)) << text;
}

TEST(Config, DeepNestingIsRefused) {
  std::string dotted = "a";
  for (int part = 0; part < 100000; ++part) dotted += ".a";
  EXPECT_THAT(error_of(load(dotted + " = 1")), HasSubstr(":1: "));
  EXPECT_THAT(error_of(load("a = " + std::string(100000, '['))), HasSubstr(":1: "));
}

TEST(Config, TriggersFromACommandLineTakeTheSameKeys) {
  const TriggerConfig typed = must(parse_trigger(
      "t", {"on=crash", "match=comm=a", "match=uid=0", "scope=machine", "handled=true"}));
  const Config config = must(
      load("[trigger.t]\non='crash'\nmatch=['comm=a','uid=0']\nscope='machine'\nhandled=true"));
  EXPECT_TRUE(typed == config.triggers.at("t"));
  EXPECT_THAT(error_of(parse_trigger("t", {"comm=a"})), EndsWith("did you mean match=comm=a?"));
  EXPECT_THAT(error_of(parse_trigger("t", {"crash"})), HasSubstr("KEY=VALUE"));
  EXPECT_THAT(error_of(parse_trigger("t", {"on=oom", "on=crash"})), HasSubstr("twice"));
  EXPECT_THAT(error_of(parse_trigger("t", {"function=f"})), HasSubstr("names no binary"));
  EXPECT_THAT(error_of(parse_trigger("t", {"binary=x"})), HasSubstr("absolute"));
  EXPECT_THAT(error_of(parse_trigger("../t", {"on=oom"})), HasSubstr("not a valid name"));
}

}  // namespace
}  // namespace itrace
