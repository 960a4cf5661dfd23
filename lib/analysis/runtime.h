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

// Templates, start-up code and the ways to abort are the runtime's, even if linked into the
// program.
inline bool is_runtime(const decode::CodeFile* file, std::string_view function) {
  static constexpr std::array<std::string_view, 12> kPrefixes{
      "std::",          "__gnu_cxx::",   "__cxxabiv1::", "__cxa_",           "__libc_",
      "__pthread_kill", "__assert_fail", "__restore_",   "__stack_chk_fail", "__fortify_fail",
      "__chk_fail",     "__gthread_"};
  static constexpr std::array<std::string_view, 5> kNames{"_start", "abort", "raise",
                                                          "pthread_kill", "malloc_printerr"};
  return std::any_of(kPrefixes.begin(), kPrefixes.end(),
                     [&](std::string_view prefix) { return function.starts_with(prefix); }) ||
         std::count(kNames.begin(), kNames.end(), function) != 0 || is_runtime_file(file);
}

}  // namespace itrace::analysis
