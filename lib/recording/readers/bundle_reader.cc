#include "lib/recording/readers/bundle_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

#include "lib/base/scratch.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/perf/fields.h"
#include "lib/recording/elf_layout.h"
#include "lib/recording/readers/builder.h"
#include "lib/snapshot/kinds.h"

namespace itrace::decode {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMaxDescription = 64 * kMiB;
constexpr int kMaxNesting = 32;
constexpr std::uint64_t kMaxId = std::numeric_limits<std::int32_t>::max();
constexpr std::uint64_t kDefaultKernelAddress = 0xffffffff81000000;

// Thrown for a description that is wrong, and caught in read_bundle().
struct Invalid : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A value of the description, which knows its place for the sake of messages.
class Value {
 public:
  Value(const Json& json, std::string place) : json_(json), place_(std::move(place)) {}

  [[noreturn]] void reject(std::string_view why) const {
    throw Invalid(fmt::format("{} {}", place_.empty() ? "the description" : place_, why));
  }

  bool has(const char* key) const {
    if (!json_.is_object()) reject("is not an object");
    return json_.contains(key) && !json_[key].is_null();
  }

  Value operator[](const char* key) const {
    if (!has(key)) reject(fmt::format("has no \"{}\"", key));
    return {json_[key], place_.empty() ? key : place_ + "." + key};
  }

  // Empty if there is no such key.
  std::vector<Value> list(const char* key) const {
    if (!has(key)) return {};
    const Value array = (*this)[key];
    if (!array.json_.is_array()) array.reject("is not a list");
    std::vector<Value> items;
    for (const Json& item : array.json_) {
      items.emplace_back(item, fmt::format("{}[{}]", array.place_, items.size()));
    }
    return items;
  }

  std::string text() const {
    if (!json_.is_string()) reject("is not a string");
    return json_.get<std::string>();
  }

  // An integer, or a string with one in decimal or hex.
  std::uint64_t number(std::uint64_t limit = kForever) const {
    std::optional<std::uint64_t> value;
    if (json_.is_number_unsigned()) {
      value = json_.get<std::uint64_t>();
    } else if (json_.is_number_float()) {
      // Some writers spell 6 as 6.0. Past 2^53 that has lost digits.
      const auto real = json_.get<double>();
      if (real >= 0 && real <= 0x1p53 && std::floor(real) == real) {
        value = static_cast<std::uint64_t>(real);
      }
    } else if (json_.is_string()) {
      const std::string digits{trim(text())};
      const bool hex = digits.starts_with("0x") || digits.starts_with("0X");
      value = parse_number<std::uint64_t>(digits.substr(hex ? 2 : 0), hex ? 16 : 10);
    }
    if (!value || *value > limit) reject(fmt::format("is not a whole number from 0 to {}", limit));
    return *value;
  }

  std::int32_t id() const { return static_cast<std::int32_t>(number(kMaxId)); }

 private:
  const Json& json_;
  std::string place_;
};

class BundleReader {
 public:
  BundleReader(std::string folder, Recording& recording)
      : folder_(std::move(folder)), recording_(recording), builder_(recording) {}

  void read(const Value& root) {
    if (root["type"].text() != "intel-pt") root["type"].reject("is not \"intel-pt\"");
    read_setup(root);
    for (const Value& process : root.list("processes")) read_process(process);
    if (root.has("kernel")) read_kernel(root["kernel"]);

    std::vector<Switch> switches;
    for (const Value& cpu : root.list("cpus")) {
      if (!recording_.trace_setup.converts_time) {
        root.reject(R"(has "cpus" but no "tscPerfZeroConversion")");
      }
      const auto number = static_cast<std::int32_t>(cpu["id"].number(kMaxCpus - 1));
      add_trace(cpu["iptTrace"], number, -1);
      read_switches(file(cpu["contextSwitchTrace"]), number, switches);
    }
    std::stable_sort(switches.begin(), switches.end(),
                     [](const Switch& a, const Switch& b) { return a.time < b.time; });
    const std::size_t listed = recording_.processes.size();
    for (const Switch& change : switches) builder_.switched(change);
    builder_.finish();
    // A CPU's trace also holds whoever else ran there.
    for (std::size_t i = listed; i < recording_.processes.size() && !root.has("kernel"); ++i) {
      recording_.processes[i].omitted = true;
    }
  }

 private:
  void read_setup(const Value& root) {
    TraceSetup& setup = recording_.trace_setup;
    const Value cpu = root["cpuInfo"];
    setup.intel = cpu["vendor"].text() == "GenuineIntel";
    setup.family = static_cast<std::uint16_t>(cpu["family"].number(0xffff));
    setup.model = static_cast<std::uint8_t>(cpu["model"].number(0xff));
    setup.stepping = static_cast<std::uint8_t>(cpu["stepping"].number(0xff));
    recording_.architecture = "x86_64";
    if (root.has("tscPerfZeroConversion")) {
      const Value clock = root["tscPerfZeroConversion"];
      setup.converts_time = true;
      setup.time_mult = static_cast<std::uint32_t>(clock["timeMult"].number(0xffffffff));
      setup.time_shift = static_cast<std::uint16_t>(clock["timeShift"].number(63));
      setup.time_zero = clock["timeZero"].number();
    }
  }

  std::string resolve(const std::string& path) const {
    return path.starts_with('/') ? path : folder_ + "/" + path;
  }

  // Each is read once, so that a small description cannot ask for endless work.
  Bytes file(const Value& name) {
    const std::string path = resolve(name.text());
    auto mapping = map_regular_file(path);
    if (!mapping) name.reject("cannot be read: " + mapping.error().message);
    if (++uses_[path] > 16) name.reject("names a file that is in use too often already");
    const Bytes bytes = mapping->bytes();
    recording_.storage.push_back(std::make_shared<Mapping>(std::move(*mapping)));
    return bytes;
  }

  void add_trace(const Value& name, std::int32_t cpu, std::int32_t tid) {
    TraceStream& stream = recording_.traces.emplace_back();
    stream.cpu = cpu;
    stream.tid = tid;
    stream.pieces.push_back({file(name)});
  }

  void read_process(const Value& entry) {
    const std::int32_t pid = entry["pid"].id();
    Process& process = builder_.process(pid);
    for (const Value& module : entry.list("modules")) {
      const std::string path = module["systemPath"].text();
      const CodeFile& code = code_file(path, module.has("file") ? module["file"].text() : path,
                                       module.has("uuid") ? module["uuid"].text() : "");
      for (const Segment& segment : segments(code, module["loadAddress"].number())) {
        builder_.map(0, pid, segment);
      }
      if (process.comm.empty()) {
        process.comm = base_name(path);
        process.exe = path;
      }
    }
    for (const Value& thread : entry.list("threads")) {
      builder_.thread({pid, thread["tid"].id()});
      if (thread.has("iptTrace")) add_trace(thread["iptTrace"], -1, thread["tid"].id());
    }
  }

  void read_kernel(const Value& kernel) {
    const CodeFile& code = code_file(kernel["file"].text(), kernel["file"].text(), "");
    const std::uint64_t address =
        kernel.has("loadAddress") ? kernel["loadAddress"].number() : kDefaultKernelAddress;
    for (const Segment& segment : segments(code, address)) {
      recording_.kernel_space = recording_.kernel_space.with(segment, recording_.arena);
    }
  }

  const CodeFile& code_file(const std::string& path, const std::string& copy, std::string uuid) {
    std::erase(uuid, '-');
    const std::string id = to_hex(bytes_of(from_hex(uuid).value_or("")));
    const CodeFile*& code = code_files_[{path, copy, id}];
    // A shorter uuid is LLDB's checksum of a file that has no build id.
    if (code == nullptr) code = &builder_.add_file(path, id, {{resolve(copy), id.size() >= 16}});
    return *code;
  }

  // `address` is where the file's lowest segment was loaded.
  std::vector<Segment> segments(const CodeFile& code, std::uint64_t address) {
    const ElfLayout layout = ElfLayout::of(code.bytes());
    if (layout.loads.empty() && missing_.insert(&code).second) {
      recording_.losses.push_back(
          {.source = "file",
           .reason = std::string{name_of(LossReason::kUnavailable)},
           .detail =
               fmt::format("The module {} is missing, or is not the build that the bundle names.",
                           code.path())});
    }
    std::vector<Segment> result;
    for (const ElfLayout::Load& part : layout.loads) {
      const std::uint64_t start =
          address + part.address - layout.loads[0].address / kPageSize * kPageSize;
      result.push_back({start, start + part.file_size, part.file_offset, &code, part.executable});
    }
    return result;
  }

  void read_switches(Bytes records, std::int32_t cpu, std::vector<Switch>& switches) {
    perf_event_attr attr{};
    attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
    attr.sample_id_all = 1;
    const std::string damage = for_each_record(records, [&](const PerfRecord& record) {
      if (record.type == PERF_RECORD_SWITCH || record.type == PERF_RECORD_SWITCH_CPU_WIDE) {
        switches.push_back(read_switch(record, origin_of(record, attr)));
        switches.back().cpu = cpu;
      }
      return true;
    });
    if (!damage.empty()) builder_.damaged(damage);
  }

  std::string folder_;
  Recording& recording_;
  RecordingBuilder builder_;
  std::map<std::array<std::string, 3>, const CodeFile*> code_files_;
  std::set<const CodeFile*> missing_;
  std::map<std::string, int> uses_;
};

}  // namespace

bool looks_like_json(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  text = trim(text.substr(0, 4096));
  return text.starts_with('{') || text.starts_with("//") || text.starts_with("/*");
}

Result<> read_bundle(std::string_view description, const std::string& folder,
                     Recording& recording) {
  constexpr const char* kRemedy = "LLDB's `trace schema intel-pt` prints the format";
  if (description.size() > kMaxDescription) {
    return fail(EFBIG, "it is too large to be the description of an LLDB trace bundle");
  }
  try {
    const auto shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
      if (depth > kMaxNesting) throw Invalid("it is nested too deeply");
      return true;
    };
    const Json root = Json::parse(description, shallow, true, /*ignore_comments=*/true);
    BundleReader{folder, recording}.read({root, ""});
    return {};
  } catch (const Invalid& error) {
    return fail(EBADMSG, fmt::format("bad LLDB trace bundle: {}", error.what()), kRemedy);
  } catch (const Json::exception& error) {
    const std::string_view text = error.what();
    return fail(EBADMSG, fmt::format("bad JSON: {}", text.substr(text.find(' ') + 1, 200)),
                kRemedy);
  }
}

}  // namespace itrace::decode
