#include "daemon/snapshot/code_errand.h"

#include <algorithm>

#include "daemon/process/regions.h"
#include "daemon/snapshot/selector.h"

namespace itrace {

CodeErrand::CodeErrand(Loop& loop, CodeFetcher& fetcher, SnapshotInput& input, Task progressed)
    : loop_(loop),

      fetcher_(fetcher),
      code_(fetcher.cache()),
      input_(input),
      progressed_(std::move(progressed)) {}

CodeCache::Done CodeErrand::expect(std::function<void(const CodeHandle&)> use) {
  ++awaited_;
  return [&loop = loop_, weak = weak_from_this(), use = std::move(use)](CodeHandle code) {
    loop.post([weak, use, code = std::move(code)] {
      const auto errand = weak.lock();
      if (!errand) return;
      use(code);
      if (--errand->awaited_ == 0) errand->progressed_();
    });
  };
}

void CodeErrand::start(const Mentions& mentions) {
  // Unless they were asked for, processes that only waited make do with the code that is saved.
  std::set<std::int32_t> pids;
  for (const auto& [tid, mention] : mentions) {
    if (mention.ran_code || !input_.choice.match.empty()) pids.insert(mention.pid);
  }
  const PrivacyGuard guard{input_.privacy, input_.processes, {}};
  Selector selector{input_, guard};
  std::unordered_set<const Region*> seen;
  std::unordered_set<const CodeFile*> listed;
  for (const bool culprit : {true, false}) {
    Files& round = rounds_.emplace_back();
    for (const auto& [pid, programs] : input_.processes.by_pid) {
      for (const Process& process : programs) {
        if (!pids.contains(pid) || selector.is_culprit(&process, pid) != culprit ||
            !selector.keeps(process))
          continue;
        bool compiles = false;
        for (const Region* region : process.unseen_regions(seen)) {
          compiles |= may_be_compiled(region->file->inode, region->file->path);
          if (region->file->inode != 0 && listed.insert(region->file.get()).second) {
            round.push_back(ProcessTable::Unsaved::of(process, *region));
          }
        }
        if (compiles && &process == &programs.back()) ask_for_jit_map(process);
      }
    }
  }
}

void CodeErrand::ask_for_jit_map(const Process& process) {
  if (!process.uid) return;
  for (const std::string& dump : std::set{std::string{}, jit_dump_of(process)}) {
    fetcher_.jit_maps().secure(process, dump,
                               expect([this, pid = process.pid, dump](const CodeHandle& code) {
                                 input_.jit_files[{pid, dump}] = code;
                               }));
  }
}

// An overlay that has been unmounted leads nowhere, but the file is still in its layer.
void CodeErrand::secure_from_layer(const ProcessTable::Unsaved& unsaved) {
  const auto& mapper = unsaved.mappers.front();
  const auto found = input_.testimony->files.find(mapper.start);
  if (mapper.pid != input_.job.header().trigger().pid() || found == input_.testimony->files.end())
    return;
  const Testimony::File& real = found->second;
  const CodeFile& file = *unsaved.file;
  if (!is_same_layered_inode(real.inode, file.inode) ||
      (real.major == file.major && real.minor == file.minor))
    return;
  const auto layered = std::make_shared<CodeFile>(CodeFile{
      file.ticket, file.path, real.major, real.minor, real.inode, real.generation, file.code});
  fetcher_.secure({{layered, unsaved.mappers}}, [&](std::size_t /*index*/) {
    return expect(
        [this, original = &file](const CodeHandle& code) { input_.code[original] = code; });
  });
}

// Many mappings of one file are one request.
void CodeErrand::secure(const Files& files) {
  std::map<std::pair<const SavedCode*, std::uint64_t>, std::size_t> places;
  Files distinct;
  std::vector<std::vector<const CodeFile*>> sharers;
  for (const ProcessTable::Unsaved& each : files) {
    const CodeHandle& code = each.file->code;
    if (!code->problem.empty() && !code->lacked_room) {
      secure_from_layer(each);
      continue;
    }
    const auto [place, added] = places.try_emplace({code.get(), each.file->inode}, distinct.size());
    if (added) {
      distinct.push_back({each.file, {}});
      sharers.emplace_back();
    }
    distinct[place->second].mappers.push_back(each.mappers.front());
    sharers[place->second].push_back(each.file.get());
  }
  fetcher_.secure(distinct, [&](std::size_t index) {
    return expect([this, same = std::move(sharers[index])](const CodeHandle& code) {
      for (const CodeFile* file : same) input_.code[file] = code;
    });
  });
}

bool CodeErrand::advance() {
  while (true) {
    const auto saved = std::partition(being_saved_.begin(), being_saved_.end(),
                                      [](const auto& each) { return !each.file->code; });
    secure({saved, being_saved_.end()});
    being_saved_.erase(saved, being_saved_.end());
    if (awaited_ != 0 || !being_saved_.empty()) return false;
    if (rounds_.empty()) return true;

    being_saved_ = std::move(rounds_.front());
    rounds_.pop_front();
    for (const ProcessTable::Unsaved& each : being_saved_) {
      if (!each.file->code) code_.hurry(each.file->inode);
    }
    if (!rounds_.empty()) continue;
    code_.save_vdso(expect([this](const CodeHandle& code) { input_.vdso = code; }));
    code_.save_kernel_symbols(expect([this](const CodeHandle& code) { input_.kernel = code; }));
  }
}

void CodeErrand::conclude() { input_.note_code(); }

}  // namespace itrace
