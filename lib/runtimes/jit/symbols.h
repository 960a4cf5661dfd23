// The names of one process's compiled code.
#pragma once

#include <mutex>

#include "lib/base/mapping.h"
#include "lib/runtimes/jit/code_log.h"
#include "lib/runtimes/jit/engines.h"
#include "lib/symbols/function_table.h"

namespace itrace::decode {

// A position is one more than the number of an entry and, in its low half, an offset.
class JitSymbols final : public SymbolFile {
 public:
  struct Files {
    std::string map;  // Either may be empty. A map has no times, so a dump is preferred.
    std::string dump;
    std::optional<std::int64_t> monotonic_offset;
  };

  JitSymbols(Files files, const JitEngine& engine) : files_(std::move(files)), engine_(engine) {}

  std::uint64_t position_at(std::uint64_t address, std::uint64_t time) const override;
  const Function* find(std::uint64_t position) const override;
  const std::vector<SourceFrame>& source(std::uint64_t position) const override;

  const JitEngine& engine() const { return engine_; }
  // Empty if nothing is known there.
  JitEngine::Name name_at(std::uint64_t position) const;

 private:
  void read() const;
  const CodeLog::Entry* entry_at(std::uint64_t position) const;

  const Files files_;
  const JitEngine& engine_;
  mutable std::once_flag read_;
  mutable Mapping mapping_;
  mutable CodeLog log_;
  mutable LazyFunctions functions_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<std::uint64_t, std::vector<SourceFrame>> sources_;
};

}  // namespace itrace::decode
