// The SymbolFile of an ELF file.
#include <sys/mman.h>

#include <cstdlib>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "lib/base/input_file.h"
#include "lib/base/text.h"
#include "lib/symbols/elf_functions.h"
#include "lib/symbols/source_index.h"
#include "lib/symbols/symbol_file.h"

namespace itrace::decode {
namespace {

class ElfSymbols final : public SymbolFile {
 public:
  using Opener = std::function<Result<UniqueFd>()>;

  ElfSymbols(Opener open, std::string mapped_path, DebugSearch search)
      : open_(std::move(open)), mapped_path_(std::move(mapped_path)), search_(std::move(search)) {}

  const Function* find(std::uint64_t position) const override {
    // Acquire and release: whoever sees the flag must see the table.
    if (!has_functions_.load(std::memory_order_acquire)) {
      const std::lock_guard lock{mutex_};
      if (!has_functions_.load(std::memory_order_relaxed)) {
        if (const ElfModule* file = module()) functions_.emplace(*file);
        has_functions_.store(true, std::memory_order_release);
      }
    }
    return functions_ ? functions_->find(position) : nullptr;
  }

  const std::vector<SourceFrame>& source(std::uint64_t position) const override {
    const std::lock_guard lock{mutex_};
    const auto [place, is_new] = sources_.try_emplace(position);
    const auto address = is_new ? address_of(position) : std::nullopt;
    Dwarf_Addr bias = 0;
    if (Dwarf* dwarf = address ? module_->dwarf(bias) : nullptr) {
      if (!source_index_) source_index_.emplace(dwarf);
      place->second = source_index_->at(*address - bias);
    }
    return place->second;
  }

  std::string variable(std::uint64_t position, const VariableQuery& query) const override {
    if (source(position).empty()) return {};
    const std::lock_guard lock{mutex_};
    Dwarf_Addr bias = 0;
    module_->dwarf(bias);
    return source_index_->variable(*address_of(position) - bias, query);
  }

  std::optional<std::uint64_t> linked_address(std::uint64_t position) const override {
    const std::lock_guard lock{mutex_};
    return address_of(position);
  }

  std::optional<std::uint64_t> position_of(std::string_view symbol) const override {
    const std::lock_guard lock{mutex_};
    if (exported_.empty() && module() != nullptr) {
      for (const RawSymbol& each : named_functions(*module_)) {
        if (each.binding != RawSymbol::Binding::kLocal && !each.resolver)
          exported_.emplace(each.name.substr(0, each.name.find("@@")), each.start);
      }
    }
    const auto found = exported_.find(symbol);
    return found != exported_.end() ? std::optional{found->second} : std::nullopt;
  }

  bool is_entry(std::uint64_t position) const override {
    constexpr std::uint64_t kLongestEntry = 80;
    const std::lock_guard lock{mutex_};
    const auto address = address_of(position);
    GElf_Ehdr header{};
    return address && gelf_getehdr(module_->elf(), &header) != nullptr && header.e_entry != 0 &&
           *address - header.e_entry < kLongestEntry;
  }

  Bytes constants_at(std::uint64_t address) const override {
    const std::lock_guard lock{mutex_};
    return module() != nullptr ? module_->bytes_at(address, PF_W) : Bytes{};
  }

  const FrameRule* frame_rule(std::uint64_t position) const override {
    const std::lock_guard lock{mutex_};
    const auto [place, is_new] = rules_.try_emplace(position);
    std::optional<FrameRule>& rule = place->second;
    if (const auto address = is_new ? address_of(position) : std::nullopt) {
      rule = module_->frame_rule(*address);
    }
    return rule ? &*rule : nullptr;
  }

 private:
  // Null if the file cannot be read.
  const ElfModule* module() const {
    if (const Opener open = std::exchange(open_, nullptr)) {
      if (auto fd = open()) {
        if (auto file = ElfModule::open(std::move(*fd), mapped_path_, search_)) {
          module_ = std::move(*file);
        }
      }
    }
    return module_.get();
  }

  std::optional<std::uint64_t> address_of(std::uint64_t position) const {
    const ElfModule* file = module();
    return file != nullptr ? file->address_of(position) : std::nullopt;
  }

  // Guards everything below, and libdw's state. The caches hold one entry for each position that
  // was asked about, so the recording's size bounds them.
  mutable std::mutex mutex_;
  mutable Opener open_;
  const std::string mapped_path_;
  const DebugSearch search_;
  mutable std::unique_ptr<ElfModule> module_;
  mutable std::optional<ElfFunctions> functions_;
  mutable std::atomic<bool> has_functions_{false};
  mutable std::unordered_map<std::string_view, std::uint64_t> exported_;
  mutable std::optional<SourceIndex> source_index_;
  mutable std::unordered_map<std::uint64_t, std::vector<SourceFrame>> sources_;
  mutable std::unordered_map<std::uint64_t, std::optional<FrameRule>> rules_;
};

Result<UniqueFd> file_in_memory(const std::string& bytes) {
  UniqueFd fd{::memfd_create("itrace-image", MFD_CLOEXEC)};
  if (!fd) return fail_errno(errno, "creating a file in memory");
  ITRACE_CHECK(write_all(fd.get(), bytes_of(bytes)));
  return fd;
}

}  // namespace

std::vector<std::string> DebugSearch::usual_directories() {
  const char* path = ::secure_getenv("ITRACE_DEBUG_PATH");
  std::vector<std::string> directories;
  for (const std::string_view directory : split(path != nullptr ? path : "/usr/lib/debug", ':')) {
    if (directory.starts_with('/')) directories.emplace_back(directory);
  }
  return directories;
}

std::unique_ptr<SymbolFile> SymbolFile::elf(std::string file, std::string mapped_path,
                                            DebugSearch search) {
  return std::make_unique<ElfSymbols>([file = std::move(file)] { return open_regular_file(file); },
                                      std::move(mapped_path), std::move(search));
}

std::unique_ptr<SymbolFile> SymbolFile::elf_image(std::string bytes, std::string mapped_path) {
  return std::make_unique<ElfSymbols>([bytes = std::move(bytes)] { return file_in_memory(bytes); },
                                      std::move(mapped_path), DebugSearch{});
}

const std::vector<SourceFrame>& SymbolFile::source(std::uint64_t /*position*/) const {
  static const std::vector<SourceFrame> none;
  return none;
}

std::optional<std::uint64_t> SymbolFile::linked_address(std::uint64_t /*position*/) const {
  return std::nullopt;
}

const FrameRule* SymbolFile::frame_rule(std::uint64_t /*position*/) const { return nullptr; }

}  // namespace itrace::decode
