// Tells the C and C++ runtime from the program, whose own functions get the room on the screen.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "lib/base/text.h"
#include "lib/recording/code_file.h"

namespace itrace::analysis {

inline bool is_runtime_file(const decode::CodeFile* file) {
  static constexpr std::array<std::string_view, 14> kNames{
      "libc.so",  "libc-2.", "ld-linux", "ld-2.",      "ld-musl",  "libstdc++", "libc++",
      "libgcc_s", "libm.so", "libm-2.",  "libpthread", "libdl.so", "librt.so",  "[vdso]"};
  return file != nullptr && std::any_of(kNames.begin(), kNames.end(), [&](std::string_view name) {
           return base_name(file->path()).starts_with(name);
         });
}

// Templates and start-up code are the runtime's, though they are linked into the program.
inline bool is_runtime(const decode::CodeFile* file, std::string_view function) {
  return function.starts_with("std::") || function.starts_with("__gnu_cxx::") ||
         function == "_start" || is_runtime_file(file);
}

}  // namespace itrace::analysis
