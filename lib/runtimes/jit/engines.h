// What differs between the JIT compilers that are known by name.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace itrace::decode {

struct JitEngine {
  enum class FramePointers : std::uint8_t {
    kUnknown,
    kKept,
    kMostly,    // Small functions have none.
    kOptional,  // Compiled code saves the register, and may leave it as it is.
  };
  struct Name {
    std::string function;
    std::string_view file;
    bool is_method = false;  // And not a stub of the engine's.
  };

  std::string_view language;
  // How the names of its files begin. Only a process that maps one of the first three runs it.
  std::array<std::string_view, 6> files;
  FramePointers frame_pointers = FramePointers::kUnknown;
  // From the name in a map or dump.
  Name (*parse)(std::string_view name) = nullptr;
  bool (*is_standard)(const Name& name) = nullptr;
  std::string_view how_to_get_names;
  std::string_view how_to_get_callers;
};

// Null unless the file of that name is an engine's. With `proves`, it must show that one runs.
const JitEngine* engine_with_file(std::string_view name, bool proves);
const JitEngine& unknown_engine();

}  // namespace itrace::decode
