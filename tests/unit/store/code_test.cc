// The code cache with its real child, on files that this process maps.
#include <elf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <fmt/core.h>
#include <csignal>
#include <future>
#include <thread>

#include "daemon/code/code_cache.h"
#include "daemon/store/store.h"
#include "lib/base/mapping.h"
#include "lib/base/text.h"
#include "tests/unit/store/scratch.h"

namespace itrace {
namespace {

using std::chrono::milliseconds;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::int32_t kNoProcess = 0x7ffffff0;
constexpr std::size_t kNoteOffset = 256;

template <typename FileHeader = Elf64_Ehdr, typename ProgramHeader = Elf64_Phdr>
std::string elf(unsigned seed, std::size_t size = 8192, const std::string& build_id = "12345678") {
  std::string image = noise(size, seed);
  const MutableBytes bytes{reinterpret_cast<std::uint8_t*>(image.data()), image.size()};
  FileHeader file{};
  std::memcpy(file.e_ident, ELFMAG, SELFMAG);
  file.e_ident[EI_CLASS] = sizeof file == sizeof(Elf64_Ehdr) ? ELFCLASS64 : ELFCLASS32;
  file.e_ident[EI_DATA] = ELFDATA2LSB;
  file.e_phoff = sizeof file;
  file.e_phentsize = sizeof(ProgramHeader);
  file.e_phnum = 2;
  std::array<ProgramHeader, 2> table{};
  table[0].p_type = PT_LOAD;
  table[0].p_vaddr = 0x400000;
  table[0].p_flags = PF_R | PF_X;
  table[1].p_type = PT_NOTE;
  table[1].p_offset = kNoteOffset;
  table[1].p_filesz = static_cast<std::uint32_t>(16 + build_id.size());
  store(bytes, 0, file);
  store(bytes, sizeof file, table);
  store(bytes, kNoteOffset,
        Elf64_Nhdr{4, static_cast<Elf64_Word>(build_id.size()), NT_GNU_BUILD_ID});
  return image.replace(kNoteOffset + 12, 4 + build_id.size(), std::string{"GNU\0", 4} + build_id);
}

// File times advance in ticks of up to 10 ms.
void let_file_times_advance() { std::this_thread::sleep_for(milliseconds{25}); }

class CodeTest : public testing::Test {
 protected:
  void SetUp() override { reopen(); }

  void reopen() {
    cache.reset();
    store.reset();
    store =
        must(Store::open(scratch / "state", {.max_size = {.bytes = kGiB}, .keep_free = Limit{}}));
    cache = must(CodeCache::open(*store, {}));
  }

  // As the kernel would report it for a process that has since gone.
  static MappedFile mapped(const std::string& path) {
    struct stat status {};
    EXPECT_EQ(::stat(path.c_str(), &status), 0);
    MappedFile file;
    file.path = path;
    file.major = major(status.st_dev);
    file.minor = minor(status.st_dev);
    file.inode = status.st_ino;
    file.mapped_at_ns = Duration{std::chrono::system_clock::now().time_since_epoch()}.count();
    file.pid = kNoProcess;
    file.uid = ::getuid();
    file.gid = ::getgid();
    return file;
  }

  // Zero where the file system has none.
  static std::uint32_t generation_of(const std::string& path) {
    long generation = 0;
    ::ioctl(must(open_file(path, O_RDONLY)).get(), _IOR('v', 1, long), &generation);
    return static_cast<std::uint32_t>(generation);
  }

  template <typename Ask>
  static CodeHandle await(Ask ask) {
    const auto promise = std::make_shared<std::promise<CodeHandle>>();
    ask([promise](CodeHandle handle) { promise->set_value(std::move(handle)); });
    return promise->get_future().get();
  }

  CodeHandle save(const MappedFile& file) {
    return await([&](const CodeCache::Done& done) { cache->save({{file, done}}, false); });
  }

  CodeHandle save_new(const std::string& name, const std::string& content) {
    return save(mapped(scratch.write(name, content)));
  }

  bool holds(const CodeHandle& code, const std::string& content) const {
    EXPECT_EQ(code->problem, "");
    return read_file(cache->path_of(*code), kGiB) == content;
  }

  static std::int32_t saver_pid() {
    for (const auto& task : must(list_folder(must(open_file("/proc/self/task", O_RDONLY)).get()))) {
      const std::string children = read_file("/proc/self/task/" + task + "/children").value_or("");
      if (const auto pid = parse_number<std::int32_t>(trim(children))) return *pid;
    }
    return 0;
  }

  static std::uint64_t bytes_read_by_saver() {
    const std::string io = must(read_file("/proc/" + std::to_string(saver_pid()) + "/io"));
    return parse_number<std::uint64_t>(split(split(io, '\n').at(0), ' ').at(1))
        .value_or(UINT64_MAX);
  }

  const Scratch scratch;
  std::unique_ptr<Store> store;
  std::unique_ptr<CodeCache> cache;
};

TEST_F(CodeTest, ReadsBothClassesOfElf) {
  for (const std::string& image : {elf(1), elf<Elf32_Ehdr, Elf32_Phdr>(2)}) {
    const CodeHandle code = save_new(std::to_string(image[EI_CLASS]), image);
    EXPECT_TRUE(holds(code, image));
    EXPECT_EQ(code->build_id, "12345678");
    EXPECT_EQ(image.substr(code->build_id_offset, 8), "12345678");
    ASSERT_EQ(code->segments.size(), 1U);
    EXPECT_EQ(code->segments[0].address, 0x400000U);
  }
  EXPECT_EQ(save_new("long", elf(3, 8192, std::string(32, 'x')))->build_id, std::string(20, 'x'));
  EXPECT_EQ(save_new("none", elf(4, 8192, ""))->build_id, "");
}

TEST_F(CodeTest, DataIsNotSavedAndLyingHeadersAreHarmless) {
  EXPECT_EQ(save_new("secret", noise(5000))->problem, "it is not an ELF file");
  EXPECT_THAT(save_new("cut", elf(1).substr(0, 100))->problem, HasSubstr("cut short"));
  for (std::size_t at = 16; at < kNoteOffset + 16; at += 8) {
    const CodeHandle code = save_new(std::to_string(at), elf(1).replace(at, 8, 8, '\xff'));
    EXPECT_TRUE(code->problem.empty() || code->problem.starts_with("its ELF")) << code->problem;
    EXPECT_LE(code->build_id_offset + code->build_id.size(), code->size);
  }
}

TEST_F(CodeTest, ContentDecidesAndAForgedBuildIdDoesNot) {
  const CodeHandle forged = save_new("forged", elf(1));
  const CodeHandle real = save_new("real", elf(2));
  const CodeHandle twin = save_new("twin", elf(2));
  EXPECT_EQ(forged->build_id, real->build_id);
  EXPECT_TRUE(holds(real, elf(2)));
  EXPECT_TRUE(holds(forged, elf(1)));
  EXPECT_EQ(twin->digest, real->digest);
  EXPECT_EQ(save(mapped(scratch / "real")), real);
}

TEST_F(CodeTest, AnOverwriteInPlaceIsAnotherVersion) {
  const CodeHandle first = save_new("p", elf(1));
  let_file_times_advance();
  const CodeHandle second = save_new("p", elf(2));
  EXPECT_TRUE(holds(first, elf(1)));
  EXPECT_TRUE(holds(second, elf(2)));

  let_file_times_advance();
  const MappedFile missed = mapped(scratch.write("p", elf(3)));
  let_file_times_advance();
  scratch.write("p", elf(4));
  EXPECT_EQ(save(missed)->problem, "the file was changed after it was mapped");
  ASSERT_EQ(::utimensat(AT_FDCWD, missed.path.c_str(), std::array<timespec, 2>{}.data(), 0), 0);
  EXPECT_EQ(save(missed)->problem, "the file was changed after it was mapped");
}

TEST_F(CodeTest, NothingElseInAProgramsPlaceIsOpened) {
  const std::string other = scratch.write("other", elf(2));
  const MappedFile file = mapped(scratch.write("bin/p", elf(1)));
  ASSERT_EQ(::rename(file.path.c_str(), (scratch / "moved").c_str()), 0);
  ASSERT_EQ(::mkfifo(file.path.c_str(), 0666), 0);
  EXPECT_THAT(save(file)->problem, HasSubstr("not a regular file"));
  ASSERT_EQ(::unlink(file.path.c_str()) + ::symlink(other.c_str(), file.path.c_str()), 0);
  EXPECT_THAT(save(file)->problem, HasSubstr("not a regular file"));
  ASSERT_EQ(::rename(other.c_str(), file.path.c_str()), 0);
  EXPECT_EQ(save(file)->problem, "another file has taken its place");

  MappedFile linked = mapped(file.path);
  ASSERT_EQ(::symlink("bin", (scratch / "link").c_str()), 0);
  linked.path = scratch / "link/p";
  EXPECT_THAT(save(linked)->problem, HasSubstr("had gone"));
  EXPECT_THAT(scratch.names("state/code"), testing::ElementsAre("versions"));
}

TEST_F(CodeTest, APathIsFollowedAsTheProcessesUser) {
  if (::geteuid() != 0) GTEST_SKIP() << "changing the user needs root";
  ASSERT_EQ(::chmod(scratch.write("p", elf(1)).c_str(), 0711), 0);
  MappedFile file = mapped(scratch / "p");
  file.uid = file.gid = 65534;
  EXPECT_THAT(save(file)->problem, HasSubstr("Permission denied"));
  ASSERT_EQ(::chmod((scratch / "").c_str(), 0711), 0);
  EXPECT_TRUE(holds(save(file), elf(1)));
}

TEST_F(CodeTest, TheGenerationFindsAFileThatNoPathLeadsTo) {
  MappedFile file = mapped(scratch.write("jail/p", elf(1)));
  const std::uint32_t generation = generation_of(file.path);
  if (::geteuid() != 0 || generation == 0) GTEST_SKIP() << "needs root, and ext4 or XFS";
  file.generation = generation + 1;
  EXPECT_EQ(save(file)->problem, "another file has taken its place");
  file.generation = generation;
  file.path = "/p";
  EXPECT_TRUE(holds(save(file), elf(1)));
}

TEST_F(CodeTest, DeletedAndMemoryFilesAreReachedThroughTheProcess) {
  if (::geteuid() != 0) GTEST_SKIP() << "map_files needs root";
  const UniqueFd memory{::memfd_create("jit", MFD_CLOEXEC)};
  must(write_all(memory.get(), bytes_of(elf(1))));
  const UniqueFd deleted = must(open_file(scratch.write("p", elf(1)), O_RDONLY));
  for (const int fd : {memory.get(), deleted.get()}) {
    const Mapping mapping = must(Mapping::of_file(fd));
    MappedFile file = mapped("/proc/self/fd/" + std::to_string(fd));
    file.path = "/gone (deleted)";
    let_file_times_advance();
    if (fd == deleted.get()) must(remove_tree(AT_FDCWD, scratch / "p"));
    EXPECT_THAT(save(file)->problem, HasSubstr("deleted"));
    file.pid = ::getpid();
    file.start = reinterpret_cast<std::uintptr_t>(mapping.bytes().data());
    file.end = file.start + mapping.size();
    EXPECT_TRUE(holds(save(file), elf(1)));
  }
}

TEST_F(CodeTest, ARestartReadsNothingAgain) {
  const SavedCode before = *save_new("p", elf(1, 9 * kMiB));
  if (saver_pid() == 0) GTEST_SKIP() << "the kernel does not list children";
  EXPECT_GT(bytes_read_by_saver(), 9 * kMiB);
  reopen();
  EXPECT_TRUE(holds(save(mapped(scratch / "p")), elf(1, 9 * kMiB)));
  EXPECT_LT(bytes_read_by_saver(), kMiB);
  EXPECT_EQ(cache->restore(before)->problem, "");
  must(remove_tree(AT_FDCWD, cache->path_of(before)));
  store->vacuum();
  EXPECT_THAT(cache->restore(before)->problem, HasSubstr("deleted"));
  EXPECT_TRUE(holds(save(mapped(scratch / "p")), elf(1, 9 * kMiB)));
}

TEST_F(CodeTest, QuotasHoldAndUnusedCodeGivesWay) {
  cache->start_collecting();
  cache->configure({.max_file_size = 2 * kMiB,
                    .max_per_user = {.percent = 100},
                    .max_total = {.bytes = 5 * kMiB / 2}});
  const CodeHandle large = save_new("large", elf(1, 3 * kMiB));
  EXPECT_THAT(large->problem, HasSubstr("max_file_size"));
  EXPECT_EQ(large->build_id, "12345678");
  const CodeHandle kept = save_new("a", elf(2, kMiB));
  CodeHandle dropped = save_new("b", elf(3, kMiB));
  EXPECT_THAT(save_new("c", elf(4, kMiB))->problem, HasSubstr("max_total"));
  EXPECT_TRUE(holds(save_new("twin", elf(2, kMiB)), elf(2, kMiB)));
  const std::string dropped_path = cache->path_of(*dropped);
  dropped.reset();
  EXPECT_TRUE(holds(save_new("d", elf(5, kMiB)), elf(5, kMiB)));
  EXPECT_FALSE(read_file(dropped_path));
  EXPECT_TRUE(holds(kept, elf(2, kMiB)));
  cache->configure({});
  EXPECT_TRUE(holds(save(mapped(scratch / "large")), elf(1, 3 * kMiB)));
}

TEST_F(CodeTest, OneUserCannotTakeAnothersQuota) {
  if (::geteuid() != 0) GTEST_SKIP() << "chown needs root";
  cache->configure({.max_per_user = {.bytes = 10 * kKiB}});
  unsigned seed = 0;
  const auto save_as = [&](uid_t owner) {
    ++seed;
    const std::string path = scratch.write(std::to_string(seed), elf(seed));
    EXPECT_EQ(::chown(path.c_str(), owner, owner), 0);
    return save(mapped(path));
  };
  const std::array held{save_as(1), save_as(0), save_as(0)};
  EXPECT_THAT(save_as(1)->problem, HasSubstr("uid 1 has reached max_per_user"));
  EXPECT_EQ(save_as(2)->problem, "");
  for (const CodeHandle& code : held) EXPECT_EQ(code->problem, "");
}

TEST_F(CodeTest, ASmallFileOvertakesALargeOne) {
  const MappedFile large = mapped(scratch.write("large", elf(1, 24 * kMiB)));
  const MappedFile small = mapped(scratch.write("small", elf(2)));
  std::promise<void> finished;
  std::atomic<bool> large_done{false};
  const auto last = [&](const CodeHandle&) {
    large_done = true;
    finished.set_value();
  };
  await([&](const CodeCache::Done& done) {
    const auto first = [&, done](const CodeHandle& code) {
      EXPECT_FALSE(large_done);
      done(code);
    };
    cache->save({{large, last}, {small, first}}, false);
  });
  finished.get_future().wait();
}

TEST_F(CodeTest, ALargeFileIsNotLeftInThePageCache) {
  const auto cached_bytes = [](const std::string& path) {
    const Mapping mapping = must(Mapping::of_file(must(open_file(path, O_RDONLY)).get()));
    std::vector<std::uint8_t> pages(mapping.size() / kPageSize);
    EXPECT_EQ(::mincore(mapping.bytes().data(), mapping.size(), pages.data()), 0);
    return static_cast<std::size_t>(std::count(pages.begin(), pages.end(), 1)) * kPageSize;
  };
  const std::string path = scratch.write("large", elf(1, 24 * kMiB));
  const UniqueFd file = must(open_file(path, O_RDONLY));
  ASSERT_EQ(::fsync(file.get()) + ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED), 0);
  if (cached_bytes(path) != 0) GTEST_SKIP() << "the temporary folder is in memory";
  const CodeHandle code = save(mapped(path));
  EXPECT_LT(cached_bytes(path), 4 * kMiB);
  EXPECT_LT(cached_bytes(cache->path_of(*code)), 4 * kMiB);
}

TEST_F(CodeTest, AnInstalledFileIsStillCheckedWhenItIsMappedAgainAndAgain) {
  const std::string path = scratch.write("p", elf(1));
  if (generation_of(path) == 0) GTEST_SKIP() << "the file system has no generations";
  const auto mapped_in_an_hour = [&] {
    MappedFile file = mapped(path);
    file.generation = generation_of(path);
    file.mapped_at_ns += Duration{std::chrono::hours{1}}.count();
    return file;
  };
  const CodeHandle first = save(mapped_in_an_hour());
  for (int count = 0; count < 3; ++count) EXPECT_EQ(save(mapped_in_an_hour()), first);
  scratch.write("p", elf(2));
  const MappedFile last = mapped_in_an_hour();
  EXPECT_TRUE(holds(save(last), elf(2)));
  must(remove_tree(AT_FDCWD, path));
  EXPECT_TRUE(holds(save(last), elf(2)));
}

TEST_F(CodeTest, ADeadOrStoppedSaverIsReplaced) {
  save_new("a", elf(1));
  if (saver_pid() == 0) GTEST_SKIP() << "the kernel does not list children";
  ::kill(saver_pid(), SIGKILL);
  EXPECT_TRUE(holds(save_new("b", elf(2)), elf(2)));
  const std::int32_t stopped = saver_pid();
  ::kill(stopped, SIGSTOP);
  EXPECT_THAT(await([&](const auto& done) { cache->save_vdso(done); })->problem,
              HasSubstr("does not answer"));
  EXPECT_TRUE(holds(save_new("c", elf(3)), elf(3)));
  EXPECT_NE(saver_pid(), stopped);
}

TEST_F(CodeTest, EveryRequestIsAnsweredOnceEvenAtTheEnd) {
  std::atomic<int> answers{0};
  std::vector<CodeCache::Request> requests;
  for (unsigned count = 0; count < 300; ++count) {
    const std::string name = std::to_string(count % 100);
    if (count < 100) scratch.write(name, elf(count));
    requests.push_back({mapped(scratch / name), [&](const CodeHandle&) { ++answers; }});
  }
  cache->save(requests, true);
  cache->save(requests, false);
  save(requests[10].file);
  cache.reset();
  EXPECT_EQ(answers, 600);
  EXPECT_THAT(scratch.names("state/incomplete"), IsEmpty());
}

TEST_F(CodeTest, SavesTheVdsoAndTheKernelsSymbols) {
  const CodeHandle vdso = await([&](const auto& done) { cache->save_vdso(done); });
  ASSERT_EQ(vdso->problem, "");
  EXPECT_THAT(must(read_file(cache->path_of(*vdso))), HasSubstr("clock_gettime"));
  const auto symbols = [&] {
    return await([&](const auto& done) { cache->save_kernel_symbols(done); });
  };
  const CodeHandle kernel = symbols();
  if (kernel->problem.starts_with("the kernel hides")) GTEST_SKIP() << kernel->problem;
  ASSERT_EQ(kernel->problem, "");
  const std::string text = must(read_file(cache->path_of(*kernel), kGiB));
  EXPECT_EQ(text.size(), kernel->size);
  EXPECT_EQ(std::stoull(text.substr(text.find(" T _text\n") - 16, 16), nullptr, 16),
            kernel->text_address);
  // They are not read a second time.
  const auto read_so_far = [] { return must(read_file(fmt::format("/proc/{}/io", saver_pid()))); };
  const auto bytes = [](const std::string& io) { return std::stoull(io.substr(io.find(' '))); };
  const auto before = bytes(read_so_far());
  EXPECT_EQ(symbols()->digest, kernel->digest);
  EXPECT_LT(bytes(read_so_far()) - before, kernel->size / 10);
}

TEST_F(CodeTest, AJitMapMustBeARegularFileOfTheUser) {
  const std::string path = "/tmp/perf-" + std::to_string(::getpid()) + ".map";
  const auto jit_map = [&](std::uint32_t uid, std::int64_t born_at_ns = 0) {
    return await([&](const auto& done) {
      cache->save_jit_map({::getpid(), ::getpid(), ::getpid(), uid, uid, born_at_ns}, done);
    });
  };
  EXPECT_EQ(jit_map(::getuid()), nullptr);
  ASSERT_EQ(::symlink(scratch.write("secret", "x").c_str(), path.c_str()), 0);
  EXPECT_EQ(jit_map(::getuid()), nullptr);
  ::unlink(path.c_str());
  const UniqueFd map = must(open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0644));
  EXPECT_TRUE(holds(jit_map(::getuid()), ""));
  must(write_all(map.get(), bytes_of("1000 10 f\n")));
  EXPECT_TRUE(holds(jit_map(::getuid()), "1000 10 f\n"));
  EXPECT_EQ(jit_map(::getuid() + 1), nullptr);
  const Duration later = std::chrono::system_clock::now().time_since_epoch() + milliseconds{100};
  EXPECT_EQ(jit_map(::getuid(), later.count()), nullptr) << "it is that of the pid's last owner";
  ::unlink(path.c_str());
}

}  // namespace
}  // namespace itrace
