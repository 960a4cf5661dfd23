// The frames of the long history, as symbols. A position is a NamedFrame's index.
#pragma once

#include "lib/recording/recording.h"
#include "lib/symbols/symbol_file.h"

namespace itrace::decode {

class NamedSymbols final : public SymbolFile {
 public:
  explicit NamedSymbols(const std::deque<NamedFrame>& frames) {
    std::map<std::pair<std::string_view, const Segment*>, const Function*> alike;
    for (const NamedFrame& frame : frames) {
      const Function*& function = alike[{frame.function, frame.segment}];
      if (function == nullptr)
        function =
            &functions_.emplace_back(0, 0, frame.function, Function::Kind::kNamed, frame.language);
      places_.push_back({function, {{"", frame.file, frame.line}}});
    }
  }

  const Function* find(std::uint64_t position) const override { return places_.at(position).first; }
  const std::vector<SourceFrame>& source(std::uint64_t position) const override {
    return places_.at(position).second;
  }

 private:
  std::deque<Function> functions_;
  std::vector<std::pair<const Function*, std::vector<SourceFrame>>> places_;
};

}  // namespace itrace::decode
