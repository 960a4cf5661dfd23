// What one file of code says about its addresses: functions, source lines and how to unwind.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "lib/base/bytes.h"

namespace itrace::decode {

struct FrameRule;

// A function's address is its identity: it lives as long as its SymbolFile.
class Function {
 public:
  enum class Kind : std::uint8_t {
    kNamed,
    kUnnamed,   // Stripped, and known only from the unwind tables: "libfoo.so+0x1a40".
    kPltStub,   // "puts@plt", or "@plt" for the stub that calls the dynamic linker.
    kColdPart,  // "parse.cold": entered and left by jumps, in the frame of "parse".
  };

  Function(std::uint64_t first, std::uint64_t last, std::string_view symbol, Kind kind,
           std::string_view language = {})
      : start(first), end(last), kind(kind), language(language), symbol_(symbol) {}
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;
  ~Function();

  // Demangled, without parameters as in perf, and printable. Computed once; safe on any thread.
  const std::string& name() const;
  // As the file spells it.
  std::string_view symbol() const { return symbol_; }
  bool contains(std::uint64_t position) const { return position >= start && position < end; }

  const std::uint64_t start;
  const std::uint64_t end;
  const Kind kind;
  // Set if a runtime has given the name, which is then not mangled.
  const std::string_view language;

 private:
  std::string_view symbol_;
  mutable std::atomic<const std::string*> name_{nullptr};
};

// "parse" for "parse.cold".
inline std::string_view without_cold(std::string_view name) {
  return name.substr(0, name.find(".cold", 1));
}

// One level of the source at an address. All text is printable.
struct SourceFrame {
  std::string function;  // Empty for the outermost level, which is the Function itself.
  std::string file;      // As the compiler recorded it.
  int line = 0;          // Zero if unknown.
};

// A thread that is about to run the instruction at `ip`, and an address that it uses.
struct VariableQuery {
  using Value = std::optional<std::uint64_t>;

  std::uint64_t ip = 0;
  std::uint64_t address = 0;
  Value frame;                               // The stack pointer before its function was called.
  std::function<Value(unsigned)> registers;  // By DWARF's numbers.
  std::function<Value(std::uint64_t)> read;
};

// Where to look for the debug information that was split off a file.
struct DebugSearch {
  // Those in ITRACE_DEBUG_PATH, or else /usr/lib/debug.
  static std::vector<std::string> usual_directories();

  // Each is searched by build id and by .gnu_debuglink, as gdb does.
  std::vector<std::string> directories = usual_directories();
  // Ask the servers in DEBUGINFOD_URLS, if the user has set it.
  bool debuginfod = true;
};

// A "position" is a file offset in an ELF file (address - mapping start + mapping offset), and
// the address itself in the kernel's symbols. For code in no file, position_at() gives it.
//
// Creating one reads nothing: each kind of information is loaded when it is first asked for. The
// file is untrusted, and what cannot be read is simply unknown. Safe on any thread.
class SymbolFile {
 public:
  // `file` is where the bytes are now, and `mapped_path` where the process found them.
  static std::unique_ptr<SymbolFile> elf(std::string file, std::string mapped_path,
                                         DebugSearch search = {});
  // The same from memory, for a vdso.
  static std::unique_ptr<SymbolFile> elf_image(std::string bytes, std::string mapped_path);

  // A copy of /proc/kallsyms.
  static std::unique_ptr<SymbolFile> kallsyms(std::string file);

  virtual ~SymbolFile() = default;

  // The function around `position`, or null. A binary search, with no lock.
  virtual const Function* find(std::uint64_t position) const = 0;
  // A JIT puts one function where another was.
  virtual std::uint64_t position_at(std::uint64_t address, std::uint64_t /*time*/) const {
    return address;
  }

  // The source at `position`, from the innermost inlined function outwards. Empty without debug
  // information. Cached, but slow the first time. For a return address, pass `position - 1`.
  virtual const std::vector<SourceFrame>& source(std::uint64_t position) const;

  // What the code at `position` calls that address: "session->user". Printable. Empty if unknown.
  virtual std::string variable(std::uint64_t /*position*/, const VariableQuery& /*query*/) const {
    return {};
  }

  // The address that `position` was linked at, which is what addr2line takes. Only for ELF.
  virtual std::optional<std::uint64_t> linked_address(std::uint64_t position) const;

  // These three are only for ELF too. Where the function of that name starts, under any of its
  // names.
  virtual std::optional<std::uint64_t> position_of(std::string_view /*symbol*/) const {
    return std::nullopt;
  }
  // Whether it is in the few instructions that a program or loader begins with.
  virtual bool is_entry(std::uint64_t /*position*/) const { return false; }
  // The constants at a linked address, to the end of their segment.
  virtual Bytes constants_at(std::uint64_t /*address*/) const { return {}; }

  // How to find the caller's registers at `position`, or null. Cached.
  virtual const FrameRule* frame_rule(std::uint64_t position) const;
};

}  // namespace itrace::decode
