// Copies of the code that processes map, taken while it can still be reached.
//
// Paths and build ids are chosen by users, and any file may sit on a hung mount. So only a child
// process that can be killed touches foreign files, and no call here ever blocks on one.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "daemon/config/config.h"
#include "lib/base/error.h"

namespace itrace {

class Store;

// A PT_LOAD program header.
struct Segment {
  std::uint64_t offset = 0;
  std::uint64_t address = 0;
  std::uint64_t file_size = 0;
  std::uint32_t flags = 0;  // PF_R, PF_W and PF_X.
};

// What came of an attempt to save one version of a file.
struct SavedCode {
  // Why there is no copy; empty if there is one. The fields below are filled as far as known.
  std::string problem;
  bool lacked_room = false;  // That is the problem, and so it may pass.
  std::string digest;        // Of the content, in hex, at least 40 digits; collision-proof.
  std::uint64_t size = 0;
  std::string build_id;               // Raw, at most 20 bytes. Empty if the file has none.
  std::uint64_t build_id_offset = 0;  // Where those bytes are in the file.
  std::vector<Segment> segments;      // At most 16.
  std::uint32_t owner = 0;            // The original file's uid.
  std::uint64_t text_address = 0;     // Kernel symbols only: the address of _text.
};

// While a handle lives, its copy gives way only to code or a snapshot that is needed more. One
// version of a file gives the same handle every time. A *secured* handle is its own, and keeps the
// copy.
using CodeHandle = std::shared_ptr<const SavedCode>;

inline bool is_saved(const CodeHandle& code) { return code && code->problem.empty(); }

// An overlay may keep its layer's number in the high bits.
constexpr bool is_same_layered_inode(std::uint64_t a, std::uint64_t b) {
  return (a ^ b) << 16 == 0;
}

// An executable mapping, from an MMAP2 record or /proc/PID/maps.
struct MappedFile {
  std::string path;  // As the process saw it, perhaps with " (deleted)".
  std::uint32_t major = 0;
  std::uint32_t minor = 0;
  std::uint64_t inode = 0;
  std::uint64_t generation = 0;   // Zero if it came from /proc.
  std::int64_t mapped_at_ns = 0;  // CLOCK_REALTIME. A file changed since is not the one that ran.
  std::int32_t pid = 0;           // May have exited, or called exec.
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t offset = 0;
  std::uint32_t uid = 0;  // The process's, as last seen.
  std::uint32_t gid = 0;
  // Its living ancestors, nearest first: their roots are tried if the process has gone.
  std::vector<std::int32_t> ancestors;
  int held = -1;  // A descriptor of the daemon that may still be the file.
};

// Every method is safe on any thread. Callbacks run exactly once, on any thread, perhaps before
// the call returns and never after destruction; they must be quick.
class CodeCache {
 public:
  using Done = std::function<void(CodeHandle)>;
  struct Request {
    MappedFile file;
    Done done;
    CodeHandle known{};  // NOLINT(readability-redundant-member-init): for secure() alone.
  };
  struct JitOwner {
    std::int32_t pid = 0;
    std::int32_t tid = 0;  // One that lives, if any does.
    std::int32_t namespace_pid = 0;
    std::uint32_t uid = 0;
    std::uint32_t gid = 0;
    std::int64_t born_at_ns = 0;  // CLOCK_REALTIME. An older map is that of the pid's last owner.
    std::string dump_path{};      // NOLINT(readability-redundant-member-init): in place of the map.
  };

  // Keeps its files in store.code_dir(). Collects nothing until start_collecting().
  static Result<std::unique_ptr<CodeCache>> open(Store& store, const CodeConfig& config);
  virtual ~CodeCache() = default;

  virtual void configure(const CodeConfig& config) = 0;

  // Finds the version of each file that was mapped, and copies it unless it is already held.
  // Called up to 100 times a second with the same few files, so a known version must cost no more
  // than a stat. Fresh mappings go before the `backlog` of a scan of /proc, since their files may
  // be about to vanish.
  virtual void save(std::vector<Request> requests, bool backlog) = 0;
  // Moves waiting requests for this inode to the front: a snapshot needs it.
  virtual void hurry(std::uint64_t inode) = 0;
  // Gives secured handles for a snapshot. Where the `known` copy is not there, the file is saved
  // again, in place of code that is only cached if need be.
  virtual void secure(std::vector<Request> requests) = 0;
  // Held copies that are not among these digests may give way to any other code.
  virtual void set_running(std::set<std::string> digests) = 0;
  virtual bool has_copy(const SavedCode& code) const = 0;
  // How many copies somebody else has deleted.
  virtual std::uint64_t vanished_copies() const = 0;

  // These three give secured handles.
  // The running kernel's 64-bit vdso.
  virtual void save_vdso(Done done) = 0;
  // /proc/kallsyms, with the kernel's build id. Read again only when the modules have changed.
  virtual void save_kernel_symbols(Done done) = 0;
  // /tmp/perf-PID.map or a jitdump inside the process's root, if it is a regular file that its user
  // owns. Gives null if there is none.
  virtual void save_jit_map(const JitOwner& owner, Done done) = 0;

  // A handle for what an earlier daemon saved; one with a problem if the copy has gone.
  virtual CodeHandle restore(SavedCode code) = 0;
  // From now on, copies with no handle and no link from a snapshot may be deleted.
  virtual void start_collecting() = 0;

  // The absolute path of a durable copy, to link into a snapshot.
  virtual std::string path_of(const SavedCode& code) const = 0;
};

}  // namespace itrace
