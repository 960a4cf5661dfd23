// A file that a process mapped, and where its bytes can be read now.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "lib/base/bytes.h"

#include "lib/base/mapping.h"

namespace itrace::decode {

// One object for each distinct file of a recording, so its address identifies it. Anonymous
// memory has one too, without bytes. Safe on any thread.
class CodeFile {
 public:
  struct Candidate {
    std::string path;
    // The file is taken only if it has the recorded build id.
    bool check_build_id = false;
  };

  // The first usable candidate is chosen when the bytes are first needed.
  CodeFile(std::uint32_t index, std::string path, std::string build_id,
           std::vector<Candidate> candidates);

  // Dense, for tables with an entry a file.
  std::uint32_t index() const { return index_; }
  // As the process saw it: "/usr/bin/ls", "[vdso]", "//anon". Untrusted text.
  const std::string& path() const { return path_; }
  // In hex. Empty if the recording has none.
  const std::string& build_id() const { return build_id_; }
  // Memory that no file backs, such as a JIT's code.
  bool anonymous() const;

  // A regular file on this machine with the right bytes, or empty if there is none.
  const std::string& local_path() const;
  // The whole of that file, valid as long as the recording.
  Bytes bytes() const;

 private:
  void locate() const;

  std::uint32_t index_;
  std::string path_;
  std::string build_id_;
  std::vector<Candidate> candidates_;
  mutable std::once_flag located_;
  mutable std::string local_path_;
  mutable Mapping mapping_;
};

}  // namespace itrace::decode
