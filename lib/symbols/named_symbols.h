// Frames that were named beforehand, as symbols. A position is a NamedFrame's index.
#pragma once

#include "lib/base/text.h"
#include "lib/recording/recording.h"
#include "lib/symbols/symbol_file.h"

namespace itrace::decode {

class NamedSymbols final : public SymbolFile {
 public:
  explicit NamedSymbols(const std::deque<NamedFrame>& frames) : frames_(frames) {
    std::map<std::pair<std::string_view, const Segment*>, const Function*> alike;
    for (const NamedFrame& frame : frames) {
      const Function*& function = alike[{frame.function, frame.segment}];
      if (function == nullptr)
        function =
            &functions_.emplace_back(0, 0, frame.function, Function::Kind::kNamed, frame.language);
      std::vector<SourceFrame> levels;
      levels.reserve(frame.inlined.size() + 1);
      for (const NamedFrame* call : frame.inlined)
        levels.push_back({printable(call->function), call->file, call->line});
      levels.push_back({"", frame.file, frame.line});
      places_.emplace_back(function, std::move(levels));
    }
  }

  const Function* find(std::uint64_t position) const override { return places_.at(position).first; }
  const std::vector<SourceFrame>& source(std::uint64_t position) const override {
    return places_.at(position).second;
  }

  std::optional<std::uint64_t> linked_address(std::uint64_t position) const override {
    return frames_.at(position).file_address;
  }

 private:
  const std::deque<NamedFrame>& frames_;
  std::deque<Function> functions_;
  std::vector<std::pair<const Function*, std::vector<SourceFrame>>> places_;
};

}  // namespace itrace::decode
