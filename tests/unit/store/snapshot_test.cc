#include <archive.h>
#include <archive_entry.h>

#include "itrace/v1/snapshot.pb.h"
#include "lib/snapshot/archive.h"
#include "lib/snapshot/manifest.h"
#include "tests/unit/store/scratch.h"

namespace itrace {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

std::string parse_error(const std::string& text) {
  v1::Snapshot manifest;
  return error_of(parse_manifest(text, manifest));
}

TEST(Manifest, KeepsEverythingButWhatTheApiFillsIn) {
  v1::Snapshot written;
  written.set_format_version(kFormatVersion);
  written.mutable_trigger()->set_uid(0);
  written.mutable_trigger()->set_reason("\"{\\\n\x1b[2J");
  written.mutable_trigger()->set_time_ns(UINT64_MAX);
  const std::string plain = must(manifest_text(written));
  EXPECT_THAT(plain, HasSubstr("\"time_ns\""));
  v1::Snapshot read;
  must(parse_manifest(plain, read));
  EXPECT_EQ(read.SerializeAsString(), written.SerializeAsString());

  written.set_pinned(true);
  written.set_path("/somewhere");
  EXPECT_EQ(must(manifest_text(written)), plain);
  EXPECT_THAT(to_json(written, JsonStyle::kOneLine), HasSubstr("\"damaged\":false"));
}

TEST(Manifest, AnAbridgedOneFitsAndKeepsTheStartOfEachList) {
  v1::Snapshot manifest;
  manifest.add_losses()->set_reason("paused");
  for (int pid = 1; pid <= 1000; ++pid) manifest.add_processes()->set_pid(pid);
  abridge(manifest, manifest.ByteSizeLong());
  EXPECT_EQ(manifest.omitted_entries(), 0U);
  abridge(manifest, 2000);
  EXPECT_THAT(manifest.ByteSizeLong(), testing::AllOf(testing::Gt(1500), testing::Le(2000)));
  EXPECT_EQ(manifest.losses_size(), 1);
  EXPECT_EQ(manifest.processes(0).pid(), 1);
  EXPECT_EQ(manifest.omitted_entries(), 1000 - manifest.processes_size());
}

TEST(Manifest, BadOnesGetAClearError) {
  EXPECT_EQ(parse_error(R"({"format_version": 1, "future": {"x": [1]}})"), "no error");
  EXPECT_THAT(parse_error(R"({"format_version": 2})"), HasSubstr("upgrade itraced"));
  EXPECT_THAT(parse_error(R"({"format_version": 2, "id": {}})"), HasSubstr("upgrade itraced"));
  EXPECT_THAT(parse_error("{}"), HasSubstr("no format_version"));
  EXPECT_THAT(parse_error(""), HasSubstr("is empty"));
  EXPECT_THAT(parse_error(R"({"format_version": 1, "id": "cut)"), HasSubstr("not valid"));
  EXPECT_THAT(parse_error("{\"a\":" + std::string(200000, '[')), HasSubstr("not valid"));
  EXPECT_THAT(parse_error(R"({"format_version": 1, "code": [{"file": "../../etc/shadow"}]})"),
              HasSubstr("not inside the snapshot"));
  std::string many = R"({"format_version": 1, "processes": [{})";
  for (int count = 0; count < 600000; ++count) many += ",{}";
  EXPECT_THAT(parse_error(many + "]}"), HasSubstr("too large"));
}

std::string pack(int dir, std::size_t chunk) {
  const auto stream = must(ArchiveStream::open(dir));
  std::string archive;
  std::vector<std::uint8_t> buffer(chunk);
  while (const std::size_t got = must(stream->read(buffer))) {
    archive += text_of(Bytes{buffer}.first(got));
  }
  return archive;
}

struct Member {
  std::string name;
  mode_t type = S_IFREG;
  std::string hard_link{};  // NOLINT(readability-redundant-member-init): may be left out.
  std::int64_t claimed_size = 0;
};

// With a claimed size, the archive ends right after that header.
std::string craft(const std::vector<Member>& members) {
  std::string bytes(kMiB, '\0');
  std::size_t used = 0;
  archive* tar = ::archive_write_new();
  ::archive_write_set_format_gnutar(tar);
  ::archive_write_set_bytes_per_block(tar, 0);
  ::archive_write_open_memory(tar, bytes.data(), bytes.size(), &used);
  for (const Member& member : members) {
    archive_entry* entry = ::archive_entry_new();
    ::archive_entry_set_pathname(entry, member.name.c_str());
    ::archive_entry_set_mode(entry, member.type | 04777);
    ::archive_entry_set_size(entry, member.claimed_size);
    if (member.type == S_IFLNK) ::archive_entry_set_symlink(entry, "..");
    if (!member.hard_link.empty()) ::archive_entry_set_hardlink(entry, member.hard_link.c_str());
    EXPECT_EQ(::archive_write_header(tar, entry), ARCHIVE_OK);
    ::archive_entry_free(entry);
  }
  const std::size_t headers = used;
  ::archive_write_free(tar);
  bytes.resize(members.back().claimed_size != 0 ? headers : used);
  return bytes;
}

class ArchiveTest : public testing::Test {
 protected:
  void SetUp() override {
    scratch.write("in/manifest.json", "{}");
    scratch.write("in/perf.data", noise(700000));
    scratch.write("in/buildid/[kernel.kallsyms]/" + std::string(120, 'a') + "/é", "symbols");
    scratch.write("in/empty", "");
  }

  std::string refusal(const std::string& archive, const ExtractLimits& limits = {}) {
    std::string error = error_of(extract_archive(bytes_of(archive), out.get(), limits));
    EXPECT_THAT(scratch.names("out"), IsEmpty());
    EXPECT_THAT(scratch.names(""), ElementsAre("in", "out"));
    return error;
  }

  const Scratch scratch;
  const UniqueFd in = scratch.folder("in");
  const UniqueFd out = scratch.folder("out");
};

TEST_F(ArchiveTest, UnpacksToWhatWasPacked) {
  const std::string archive = pack(in.get(), 4096);
  EXPECT_TRUE(looks_like_archive(bytes_of(archive)));
  const auto file = must(open_file(scratch.write("x.itrace", archive), O_RDONLY));
  must(extract_archive(file.get(), out.get()));
  const auto entries = must(walk_folder(in.get()));
  EXPECT_EQ(must(walk_folder(out.get())).size(), entries.size());
  for (const FolderEntry& entry : entries) {
    if (S_ISDIR(entry.status.st_mode)) continue;
    EXPECT_TRUE(scratch.read("out/" + entry.path) == scratch.read("in/" + entry.path));
  }
}

TEST_F(ArchiveTest, TheBytesDependOnTheContentAlone) {
  const std::string first = pack(in.get(), 1000);
  ASSERT_EQ(::chmod((scratch / "in/perf.data").c_str(), 0600), 0);
  ASSERT_EQ(::utimensat(in.get(), "empty", std::array<timespec, 2>{}.data(), 0), 0);
  EXPECT_TRUE(pack(in.get(), kMiB) == first);
}

TEST_F(ArchiveTest, AFileThatShrinksIsAnError) {
  const auto stream = must(ArchiveStream::open(in.get()));
  scratch.write("in/perf.data", "short");
  std::vector<std::uint8_t> buffer(kMiB);
  EXPECT_THAT(error_of(stream->read(buffer)), HasSubstr("perf.data shrank"));
}

TEST_F(ArchiveTest, DamageIsNoticedAnywhere) {
  const std::string whole = pack(in.get(), kMiB);
  for (const std::size_t length : {0UL, 3UL, 100UL, whole.size() / 2, whole.size() - 1}) {
    EXPECT_THAT(refusal(whole.substr(0, length)), HasSubstr("damaged or cut short")) << length;
  }
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  EXPECT_THAT(refusal(flipped), HasSubstr("damaged or cut short"));
}

TEST_F(ArchiveTest, OnlyFilesAndFoldersInsideTheTargetAreMade) {
  const Member manifest{.name = "manifest.json"};
  for (const std::string& name :
       {std::string{"../x"}, std::string{"a/../../x"}, scratch / "x", std::string{".//x"}}) {
    EXPECT_THAT(refusal(craft({manifest, {.name = name}})), HasSubstr("leads outside")) << name;
  }
  EXPECT_THAT(refusal(craft({{.name = "up", .type = S_IFLNK}, {.name = "up/x"}})),
              HasSubstr("is a link"));
  EXPECT_THAT(refusal(craft({manifest, {.name = "x", .hard_link = "manifest.json"}})),
              HasSubstr("is a link"));
  for (const mode_t type : {mode_t{S_IFIFO}, mode_t{S_IFCHR}}) {
    EXPECT_THAT(refusal(craft({{.name = "x", .type = type}})), HasSubstr("not a file or a folder"));
  }
  EXPECT_THAT(refusal(craft({manifest, manifest})), HasSubstr("appears twice"));
  EXPECT_THAT(refusal(craft({{.name = "x"}})), HasSubstr("no manifest.json"));
}

TEST_F(ArchiveTest, SizesAndCountsAreBounded) {
  EXPECT_THAT(refusal(craft({{.name = "x", .claimed_size = 1L << 50}})), HasSubstr("claims"));
  EXPECT_THAT(refusal(craft({{.name = "x", .claimed_size = 5000}})), HasSubstr("cut short"));
  const std::string archive = pack(in.get(), kMiB);
  EXPECT_THAT(refusal(archive, {.max_bytes = 1000}), HasSubstr("takes it past 1000 B"));
  EXPECT_THAT(refusal(archive, {.max_entries = 3}), HasSubstr("more than 3 files"));
}

TEST_F(ArchiveTest, AWrappingFolderIsDroppedAndSoAreModes) {
  const std::string archive = craft({{.name = "./id/manifest.json"}, {.name = "./id/id/x"}});
  must(extract_archive(bytes_of(archive), out.get()));
  EXPECT_THAT(scratch.names("out"), ElementsAre("id", "manifest.json"));
  EXPECT_EQ(must(walk_folder(out.get())).back().status.st_mode & 07777, 0600U);
  EXPECT_THAT(error_of(extract_archive(bytes_of(archive), out.get())), HasSubstr("not empty"));
  EXPECT_THAT(scratch.names("out"), Not(IsEmpty()));
}

}  // namespace
}  // namespace itrace
