#include "daemon/snapshot/code_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "daemon/process/regions.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::size_t kBuildIdSize = 20;
constexpr std::size_t kShortestBuildId = 4;

std::string hex(const std::string& bytes) { return to_hex(bytes_of(bytes)); }

std::string cache_name(const std::string& build_id, std::string_view leaf) {
  const std::string id = hex(build_id);
  return fmt::format("buildid/.build-id/{}/{}/{}", id.substr(0, 2), id.substr(2), leaf);
}

// An id that no real file has. Without one, perf would read whatever is at the path today.
std::string unknown_build_id(const CodeFile& file) {
  std::string id{"unknown code"};
  id += text_of(object_bytes(file.ticket));
  return id;
}

class Planner {
 public:
  Planner(const SnapshotInput& input, const History& history) : input_(input), history_(history) {}

  CodePlan plan() {
    std::map<std::uint64_t, const CodeFile*> needed;  // By ticket, so that the oldest comes first.
    bool needs_vdso = false;
    for (const auto& [process, activity] : history_.active) {
      if (!activity.needs_code && activity.waited_in.empty()) continue;
      for (const Region* region : process->regions()) {
        if (!activity.needs_code && !activity.waited_in.contains(region)) continue;
        if (region->file->inode != 0 && !is_jit_dump(region->file->path))
          needed.emplace(region->file->ticket, region->file.get());
        if (region->file->path != "[vdso]") continue;
        needs_vdso |= is_saved_vdso(*region);
        if (!is_saved_vdso(*region)) add_missing("[vdso]", {}, "only the 64-bit vdso is saved");
      }
      add_jit_files(process->pid);
    }
    std::vector<const CodeFile*> files;
    for (const auto& [ticket, file] : needed) files.push_back(file);
    const auto rank = [this](const CodeFile* file) {
      const CodeHandle& code = input_.code.at(file);
      return std::pair{!is_saved(code), code && code->owner != 0};
    };
    std::stable_sort(files.begin(), files.end(),
                     [&](const CodeFile* a, const CodeFile* b) { return rank(a) < rank(b); });
    for (const CodeFile* file : files) {
      const CodeHandle& code = input_.code.at(file);
      plan_.names[file] = is_saved(code) ? add_saved(*file, code) : add_unsaved(*file, code);
    }
    // The mappings of processes that have no samples or trace are there to be listed.
    for (const auto& [file, code] : input_.code) {
      if (file->inode != 0)
        plan_.names.try_emplace(file, CodeName{code ? code->build_id : "", 0, nullptr});
    }
    if (needs_vdso) plan_.vdso_build_id = add_special("vdso", "[vdso]", input_.vdso);
    if (history_.has_kernel_samples) {
      plan_.kernel_build_id = add_special("kallsyms", "[kernel.kallsyms]", input_.kernel);
    }
    return std::move(plan_);
  }

 private:
  CodeName add_saved(const CodeFile& file, const CodeHandle& code) {
    const bool has_id = code->build_id.size() >= kShortestBuildId;
    const auto [entry, added] = ids_.try_emplace(code->digest, code->build_id);
    std::string& id = entry->second;
    if (added) {
      if (!has_id || owners_.contains(id)) {
        id = from_hex(code->digest).value_or("");
        id.resize(has_id ? code->build_id.size() : kBuildIdSize);
        for (std::uint32_t step = 1; owners_.contains(id); ++step)
          id.replace(0, 4, text_of(object_bytes(step)));
      }
      owners_[id] = code.get();
      plan_.files.push_back(
          {code, cache_name(id, "elf"), has_id && id != code->build_id ? id : ""});
    }
    const std::uint64_t inode = has_id ? 0 : load<std::uint64_t>(bytes_of(id), 0) >> 11 | 1;
    const std::string path = valid_utf8(without_deleted(file.path));
    if (listed_.insert(path + '\0' + id).second) {
      v1::Code& saved = add_entry("elf", path, cache_name(id, "elf"), *code);
      saved.set_build_id(hex(id));
      saved.set_inode(inode);
      if (has_id && id != code->build_id) saved.set_original_build_id(hex(code->build_id));
    }
    return {has_id ? id : "", inode, code.get()};
  }

  CodeName add_unsaved(const CodeFile& file, const CodeHandle& code) {
    const std::string id = code ? code->build_id : "";
    const auto twin = owners_.find(id);
    // Root's file of the same build id is trusted to be the same code. Nobody else's is.
    if (twin != owners_.end() && twin->second->owner == 0) return {id, 0, twin->second};
    add_missing(without_deleted(file.path), id,
                code ? code->problem : "it had not been copied yet");
    const bool usable = id.size() >= kShortestBuildId && twin == owners_.end();
    return {usable ? id : unknown_build_id(file), 0, code.get()};
  }

  std::string add_special(const std::string& kind, const std::string& path,
                          const CodeHandle& code) {
    if (!is_saved(code)) {
      add_missing(path, {}, code ? code->problem : "it had not been copied yet");
      return {};
    }
    std::string id = code->build_id;
    if (id.size() < kShortestBuildId)
      id = from_hex(code->digest).value_or("").substr(0, kBuildIdSize);
    const std::string name = kind == "vdso" ? cache_name(id, "vdso")
                                            : fmt::format("buildid/{}/{}/kallsyms", path, hex(id));
    plan_.files.push_back({code, name, {}});
    add_entry(kind, path, name, *code).set_build_id(hex(id));
    return id;
  }

  void add_jit_files(std::int32_t pid) {
    for (auto next = input_.jit_files.lower_bound({pid, ""});
         next != input_.jit_files.end() && next->first.first == pid; ++next) {
      const auto& [key, code] = *next;
      const bool is_map = key.second.empty();
      const std::string name =
          is_map ? fmt::format("perf-{}.map", pid) : fmt::format("jit-{}.dump", pid);
      const std::string path = is_map ? "/tmp/" + name : valid_utf8(key.second);
      if (!code || !listed_.insert(name).second) continue;
      if (is_saved(code)) {
        plan_.files.push_back({code, "jit/" + name, {}});
        add_entry(is_map ? "jit_map" : "jit_dump", path, "jit/" + name, *code).set_pid(pid);
      } else {
        add_missing(path, {}, code->problem);
      }
    }
  }

  v1::Code& add_entry(const std::string& kind, const std::string& path, const std::string& name,
                      const SavedCode& code) {
    v1::Code& saved = plan_.saved.emplace_back();
    saved.set_kind(kind);
    saved.set_path(path);
    saved.set_file(name);
    saved.set_size_bytes(code.size);
    return saved;
  }

  void add_missing(std::string_view path, const std::string& build_id, const std::string& reason) {
    if (!listed_.insert(fmt::format("{}\n{}", path, reason)).second) return;
    v1::MissingCode& missing = plan_.missing.emplace_back();
    missing.set_path(valid_utf8(path));
    missing.set_build_id(hex(build_id));
    missing.set_reason(valid_utf8(reason));
  }

  const SnapshotInput& input_;
  const History& history_;
  CodePlan plan_;
  std::map<std::string, std::string> ids_;          // By digest.
  std::map<std::string, const SavedCode*> owners_;  // By id.
  std::set<std::string> listed_;
};

}  // namespace

bool is_saved_vdso(const Region& region) {
  return region.file->path == "[vdso]" && region.start > UINT32_MAX;
}

CodePlan plan_code(const SnapshotInput& input, const History& history) {
  return Planner{input, history}.plan();
}

}  // namespace itrace
