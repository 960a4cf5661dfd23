#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "lib/base/cgroup.h"
#include "lib/base/match.h"
#include "lib/base/process_stat.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

TEST(Units, SizesReadAsPeopleTypeThem) {
  for (const char* text : {"4M", "4MiB", "4 MB", "4194304", " 4m ", "4096k", "4Mi"}) {
    EXPECT_EQ(parse_size(text).value_or(0), 4 * kMiB) << text;
  }
  EXPECT_EQ(parse_size("0.5G").value_or(0), 512 * kMiB);
  for (const char* text : {"", "M", "-4M", "4X", "4,096", "1.024", "4M4", "99999999999T"}) {
    EXPECT_FALSE(parse_size(text)) << text;
  }
}

TEST(Units, ADurationNeedsAUnit) {
  EXPECT_EQ(parse_duration("1h 30min").value_or(0s), 90min);
  EXPECT_EQ(parse_duration("1.5s").value_or(0s), 1500ms);
  EXPECT_EQ(parse_duration("0").value_or(1s), 0s);
  for (const char* text : {"", "5", "5 parsecs", "-1s", "999999999d"}) {
    EXPECT_FALSE(parse_duration(text)) << text;
  }
}

TEST(Units, CpuListsAreSortedAndBounded) {
  EXPECT_EQ(format_cpu_list(*parse_cpu_list("8, 0-2,3,2\n")), "0-3,8");
  for (const char* text : {"3-1", "a", "-1", "0-99999999"})
    EXPECT_FALSE(parse_cpu_list(text)) << text;
}

TEST(Text, ForeignBytesStayText) {
  EXPECT_EQ(printable("a\x1b[2J\n\xc2\x9b"), R"(a\x1b[2J\x0a\xc2\x9b)");
  EXPECT_EQ(printable("naïve 日本"), "naïve 日本");
  EXPECT_EQ(valid_utf8("\xff\xc0\xaf\xed\xa0\x80\n\xe2\x82"),
            "\\xff\\xc0\\xaf\\xed\\xa0\\x80\n\\xe2\\x82");
}

TEST(Cgroup, NamesComeFromThePath) {
  const std::string id(64, 'a');
  EXPECT_EQ(cgroup_names("/system.slice/nginx.service/workers").unit, "nginx.service");
  EXPECT_EQ(cgroup_names("/docker/" + id).container_id, id);
  EXPECT_EQ(cgroup_names("/machine.slice/libpod-conmon-" + id + ".scope").container_id, "");
  const CgroupNames pod = cgroup_names(
      "/kubepods.slice/kubepods-pod12345678_1234_1234_1234_123456789abc.slice/cri-containerd-" +
      id + ".scope/system.slice/inner.service");
  EXPECT_EQ(pod.pod_uid, "12345678-1234-1234-1234-123456789abc");
  EXPECT_EQ(pod.container_id, id);
  EXPECT_EQ(pod.unit, "cri-containerd-" + id + ".scope");
  EXPECT_EQ(cgroup_of("4:memory:/m\n1:name=systemd:/a.service\n0::/\n"), "/a.service");
  EXPECT_EQ(cgroup_of("0::/b:c.service\n"), "/b:c.service");
}

TEST(Match, OneFieldIsAChoiceAndSeveralMustAllHold) {
  const Subject web{
      7, 8, "a-very-long-nam", "worker", "/usr/bin/web", 33, "/system.slice/web.service"};
  const auto matches = [&](const std::vector<std::string>& terms) {
    return Matcher::parse(terms)->matches(web);
  };
  for (const char* term : {"7", "tid=8", "worker", "a-very-long-name", "/usr/bin/web", "exe=*/w?b",
                           "uid=33", "unit=web", "cgroup=/system.slice"}) {
    EXPECT_TRUE(matches({term})) << term;
  }
  for (const char* term : {"8", "uid=3", "cgroup=/system", "container_id=*"})
    EXPECT_FALSE(matches({term})) << term;
  EXPECT_TRUE(matches({"pid=1", "pid=7", "uid=33"}));
  EXPECT_FALSE(matches({"pid=7", "uid=0"}));
  EXPECT_TRUE(Matcher::parse({"pid=7", "uid=0"})->matches_any(web));
  EXPECT_FALSE(Matcher{}.matches_any(web));
  for (const char* term : {"", "comm=", "colour=red", "uid=root"})
    EXPECT_FALSE(Matcher::parse({term})) << term;
}

bool holds(const char* term, const Subject& subject) {
  const auto matcher = Matcher::parse({term});
  EXPECT_TRUE(matcher) << term;
  return matcher && matcher->matches(subject);
}

TEST(Match, ATermMeansWhatItSeemsTo) {
  const Subject web{
      7, 7, "a-very-long-nam", "", "/bin/a-very-long-name", 1500, "/system.slice/web.service"};
  for (const char* term : {"web.service", "unit=system.slice", "uid=1000-2000", "comm=*-name"}) {
    EXPECT_TRUE(holds(term, web)) << term;
  }
  for (const char* term : {"db.service", "unit=user.slice", "uid=1501-2000", "comm=*-other"}) {
    EXPECT_FALSE(holds(term, web)) << term;
  }
}

TEST(Match, AUsersOwnUnitDoesNotPassForTheSystems) {
  Subject own;
  own.cgroup = "/user.slice/user-1000.slice/user@1000.service/app.slice/shop.service";
  EXPECT_FALSE(holds("unit=shop.service", own));
  EXPECT_TRUE(holds("user_unit=shop.service", own));
  EXPECT_TRUE(holds("unit=user@1000.service", own));
}

TEST(Match, AnExclusionCoversACutNameThatCouldMatch) {
  const Subject renamed{7, 7, "a-very-long-nam", "", "/bin/web", 0, "/"};
  EXPECT_TRUE(Matcher::parse({"comm=*-name"})->may_match_any(renamed));
  EXPECT_FALSE(Matcher::parse({"comm=b*-name"})->may_match_any(renamed));
}

TEST(ProcessStat, ANameForgesNoField) {
  constexpr std::size_t kParent = 4;
  const pid_t child = ::fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    ::prctl(PR_SET_NAME, "a) R 1 (b");
    ::_exit(::raise(SIGSTOP));
  }
  EXPECT_EQ(::waitpid(child, nullptr, WUNTRACED), child);
  EXPECT_FALSE(wants_cpu(child));
  EXPECT_FALSE(is_idle(child));
  EXPECT_TRUE(wants_cpu(::getpid()));
  EXPECT_EQ(stat_number(child, kParent), ::getpid());
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
  EXPECT_EQ(stat_number(child, kParent), std::nullopt);
  EXPECT_TRUE(is_idle(child));
}

}  // namespace
}  // namespace itrace
