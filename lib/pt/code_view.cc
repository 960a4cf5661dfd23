#include "lib/pt/code_view.h"

#include <algorithm>
#include <new>

#include "lib/base/units.h"

namespace itrace::decode {
namespace {

// Of address space, for mapped code and libipt's block caches. Only what runs is ever touched.
constexpr std::uint64_t kSectionCacheSize = 8 * kGiB;

}  // namespace

CodeView::CodeView(const Recording& recording, const SymbolIndex& symbols, RoutineTable& routines)
    : recording_(recording),
      symbols_(symbols),
      routines_(routines),
      sections_(pt_iscache_alloc(nullptr), pt_iscache_free) {
  if (!sections_) throw std::bad_alloc();
  pt_iscache_set_limit(sections_.get(), kSectionCacheSize);
}

pt_image* CodeView::select(const Process& process, Time time) {
  const AddressSpace space = process.space_at(time);
  if (image_ != nullptr && space == space_) return image_;
  space_ = space;
  unloaded_ = nullptr;
  if (images_.size() >= kMaxImages) images_.clear();
  Image& image = images_.try_emplace(space.key(), nullptr, pt_image_free).first->second;
  if (!image) {
    image.reset(pt_image_alloc(nullptr));
    if (!image) throw std::bad_alloc();
    pt_image_set_callback(image.get(), &CodeView::read, this);
  }
  return image_ = image.get();
}

const Segment* CodeView::segment(std::uint64_t address) const {
  const Segment* found = space_.find(address);
  return found != nullptr ? found : recording_.kernel_space.find(address);
}

Bytes CodeView::code(std::uint64_t address) const {
  const Segment* found = segment(address);
  if (found == nullptr) return {};
  const Bytes file = found->file->bytes();
  const std::uint64_t offset = found->offset_of(address);
  if (found->file_offset > offset || offset >= file.size()) return {};
  return file.subspan(offset, std::min(file.size() - offset, found->end - address));
}

int CodeView::read(std::uint8_t* buffer, std::size_t size, const pt_asid* /*asid*/,
                   std::uint64_t ip, void* context) {
  auto& view = *static_cast<CodeView*>(context);
  const Bytes code = view.code(ip);
  if (code.empty()) return -pte_nomap;
  view.unloaded_ = view.segment(ip);
  size = std::min(size, code.size());
  std::copy_n(code.begin(), size, buffer);
  return static_cast<int>(size);
}

void CodeView::load() {
  const Segment& wanted = *std::exchange(unloaded_, nullptr);
  const std::uint64_t size = code(wanted.start).size();
  // If libipt cannot have the file, read() goes on serving it.
  if (size == 0 || size > 2 * kGiB) return;
  const std::string path = wanted.file->openable_path(wanted.file_offset, size);
  const int section =
      pt_iscache_add_file(sections_.get(), path.c_str(), wanted.file_offset, size, wanted.start);
  if (section > 0) pt_image_add_cached(image_, sections_.get(), section, nullptr);
}

Site CodeView::find_site(std::uint64_t address) {
  const Segment* found = segment(address);
  const CodeFile* file = found != nullptr ? found->file : nullptr;
  const SymbolFile* symbols = file != nullptr ? symbols_.of(*file) : nullptr;
  const std::uint64_t position = found != nullptr ? found->offset_of(address) : 0;
  const Function* function = symbols != nullptr ? symbols->find(position) : nullptr;

  Site site{address, 1, nullptr, false, {}};
  if (function != nullptr) {
    const std::uint64_t before = std::min(position - function->start, address - found->start);
    site.start = address - before;
    site.size = before + std::min(function->end - position, found->end - address);
    site.starts_routine =
        before == position - function->start && function->kind != Function::Kind::kColdPart;
  }
  site.code = code(site.start);
  const Routine*& routine =
      known_routines_[function != nullptr ? static_cast<const void*>(function) : file];
  if (routine == nullptr) routine = &routines_.of(file, function);
  site.routine = routine;
  return site;
}

}  // namespace itrace::decode
