#include "lib/past/code.h"

#include "lib/arch/x86/instruction.h"

namespace itrace::past {

const x86::Effects& Code::effects(decode::AddressSpace space, std::uint64_t ip) {
  Recent& recent = recent_[ip % recent_.size()];
  if (recent.effects != nullptr && recent.ip == ip && recent.space == space.key())
    return *recent.effects;
  // Another thread may have mapped it since this one was last in the kernel.
  const decode::AddressSpace holder =
      space.find(ip) != nullptr ? space : image_.process().space_at(decode::kForever);
  const auto [place, is_new] = effects_.try_emplace({holder.find(ip), ip});
  if (is_new) place->second = x86::effects_of(symbols_.code(image_.process(), holder, ip), ip);
  recent = {space.key(), ip, &place->second};
  return place->second;
}

x86::FramePointer Code::frame_pointer(std::uint64_t ip) {
  constexpr std::uint64_t kLargestFunction = 1 << 20;
  const decode::Process& process = image_.process();
  const decode::Place place = symbols_.user(process, process.space_at(decode::kForever), ip);
  const decode::Function* function =
      place.symbols != nullptr ? place.symbols->find(place.position) : nullptr;
  if (function == nullptr || function->end - function->start > kLargestFunction) return {};
  const auto [known, is_new] = frame_pointers_.try_emplace(function);
  const std::uint64_t size = function->end - function->start;
  const Bytes code = is_new ? image_.constants(ip - (place.position - function->start)) : Bytes{};
  if (code.size() >= size) known->second = x86::frame_pointer_of(code.first(size));
  return known->second;
}

bool Code::follows_call(std::uint64_t ip) const {
  constexpr std::size_t kLongestCall = 7;
  const Bytes code = image_.constants(ip - kLongestCall);
  return code.size() >= kLongestCall &&
         x86::call_before(code.first(kLongestCall), ip, true).has_value();
}

}  // namespace itrace::past
