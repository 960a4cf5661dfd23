#include "lib/recording/readers/source.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include "lib/base/scratch.h"
#include "lib/base/text.h"
#include "lib/perf/file_reader.h"
#include "lib/recording/readers/bundle_reader.h"
#include "lib/recording/readers/perf_reader.h"
#include "lib/recording/readers/snapshot_reader.h"
#include "lib/snapshot/archive.h"
#include "lib/snapshot/manifest.h"

namespace itrace::decode {
namespace {

constexpr const char* kKinds =
    "give a snapshot's folder, an .itrace file, a perf.data file or an LLDB bundle's JSON file";

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, std::max<std::size_t>(slash, 1));
}

Result<Bytes> keep(Result<Mapping> mapping, Recording& recording) {
  if (!mapping) return fail(mapping.error());
  const Bytes bytes = mapping->bytes();
  recording.storage.push_back(std::make_shared<Mapping>(std::move(*mapping)));
  return bytes;
}

Result<Mapping> spool_stream(int fd) {
  if (::isatty(fd) != 0) return fail(EINVAL, "it is a terminal", kKinds);
  ITRACE_TRY(spool, Spool::create());
  std::vector<std::uint8_t> buffer(256 * kKiB);
  for (;;) {
    const ssize_t count = ::read(fd, buffer.data(), buffer.size());
    if (count == 0) return spool.map();
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return fail_errno(errno, "reading it");
    ITRACE_CHECK(spool.append(Bytes{buffer}.first(static_cast<std::size_t>(count))));
  }
}

Result<> read_archive(Bytes archive, Recording& recording) {
  ITRACE_TRY(folder, ScratchFolder::create());
  recording.storage.push_back(folder);
  ITRACE_TRY(target, open_file(folder->path(), O_RDONLY | O_DIRECTORY));
  ITRACE_CHECK(extract_archive(archive, target.get()));
  return read_snapshot(folder->path(), recording);
}

Result<> read_content(Bytes bytes, const std::string& folder, Recording& recording) {
  if (bytes.empty()) return fail(EBADMSG, "it is empty", kKinds);
  if (PerfFile::recognises(bytes)) {
    return read_perf_data(bytes, {}, *machine_code_finder(folder), recording);
  }
  if (looks_like_json(text_of(bytes))) return read_bundle(text_of(bytes), folder, recording);
  if (PerfFile::recognises(bytes_of(decompress_start(bytes, 8)))) {
    bool intact = true;
    ITRACE_TRY(plain, keep(decompress({bytes}, intact), recording));
    if (!intact) return fail(EBADMSG, "its compressed data is corrupt", "copy it again");
    return read_perf_data(plain, {}, *machine_code_finder(folder), recording);
  }
  if (looks_like_archive(bytes)) return read_archive(bytes, recording);
  return fail(EBADMSG, "it is not a recording", kKinds);
}

// What `perf record --threads` or `--kcore` leaves.
Result<> read_perf_folder(const std::string& folder, Recording& recording) {
  ITRACE_TRY(first, keep(map_regular_file(folder + "/data"), recording));
  std::vector<Bytes> more;
  while (exists(fmt::format("{}/data.{}", folder, more.size()))) {
    ITRACE_TRY(next,
               keep(map_regular_file(fmt::format("{}/data.{}", folder, more.size())), recording));
    more.push_back(next);
  }
  return read_perf_data(first, more, *machine_code_finder(folder), recording);
}

Result<> read_folder(const std::string& folder, Recording& recording) {
  if (::access(folder.c_str(), R_OK | X_OK) != 0) {
    return fail_errno(errno, "opening it",
                      "a daemon's snapshots are for root and the group itrace");
  }
  if (exists(folder + "/" + kManifestName)) return read_snapshot(folder, recording);
  if (exists(folder + "/data")) return read_perf_folder(folder, recording);
  for (const char* name : {"/trace.json", "/perf.data"}) {
    if (!exists(folder + name)) continue;
    ITRACE_TRY(bytes, keep(map_regular_file(folder + name), recording));
    return read_content(bytes, folder, recording);
  }
  return fail(EBADMSG, fmt::format("this folder has no {}", kManifestName), kKinds);
}

Result<> read_source(const std::string& path, Recording& recording) {
  if (path == "-") {
    ITRACE_TRY(bytes, keep(spool_stream(STDIN_FILENO), recording));
    return read_content(bytes, ".", recording);
  }
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return fail_errno(errno, "opening it");
  if (S_ISDIR(status.st_mode)) return read_folder(path, recording);
  if (base_name(path) == kManifestName) return read_snapshot(folder_of(path), recording);
  if (S_ISFIFO(status.st_mode)) {
    ITRACE_TRY(fd, open_file(path, O_RDONLY));
    ITRACE_TRY(bytes, keep(spool_stream(fd.get()), recording));
    return read_content(bytes, ".", recording);
  }
  ITRACE_TRY(bytes, keep(map_regular_file(path), recording));
  return read_content(bytes, folder_of(path), recording);
}

}  // namespace

Result<std::unique_ptr<Recording>> open_recording(const std::string& path) {
  // A snapshot's perf.data is read with its manifest, but is still of use if that is damaged.
  if (base_name(path) == kPerfDataName && exists(folder_of(path) + "/" + kManifestName)) {
    auto snapshot = std::make_unique<Recording>();
    if (read_snapshot(folder_of(path), *snapshot)) return snapshot;
  }
  auto recording = std::make_unique<Recording>();
  if (auto read = read_source(path, *recording); !read) {
    return fail_in(path == "-" ? "standard input" : path, std::move(read.error()));
  }
  return recording;
}

}  // namespace itrace::decode
