// What a process's instructions and functions do, each found out once.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "lib/arch/x86/frame_shape.h"
#include "lib/past/image.h"
#include "lib/symbols/symbol_index.h"

namespace itrace::past {

class Code {
 public:
  Code(const Image& image, const decode::SymbolIndex& symbols) : image_(image), symbols_(symbols) {}

  const Image& image() const { return image_; }
  const decode::SymbolIndex& symbols() const { return symbols_; }
  // Valid as long as this.
  const x86::Effects& effects(decode::AddressSpace space, std::uint64_t ip);
  // Of the function around `ip`.
  x86::FramePointer frame_pointer(std::uint64_t ip);
  bool follows_call(std::uint64_t ip) const;

 private:
  const Image& image_;
  const decode::SymbolIndex& symbols_;
  std::map<std::pair<const decode::Segment*, std::uint64_t>, x86::Effects> effects_;
  struct Recent {
    const void* space = nullptr;
    std::uint64_t ip = 0;
    const x86::Effects* effects = nullptr;
  };
  std::vector<Recent> recent_{1 << 14};
  std::unordered_map<const decode::Function*, x86::FramePointer> frame_pointers_;
};

}  // namespace itrace::past
