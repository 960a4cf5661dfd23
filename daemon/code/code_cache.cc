#include "daemon/code/code_cache.h"

#include <fmt/core.h>
#include <sys/eventfd.h>

#include "daemon/code/copier.h"
#include "daemon/store/code_shelf.h"
#include "daemon/store/store.h"

namespace itrace {
namespace {

class ChildCodeCache final : public CodeCache {
 public:
  ChildCodeCache(Store& store, const CodeConfig& config, std::string program, UniqueFd cancel)
      : store_(store), copier_(store, config, std::move(program), std::move(cancel)) {}

  void configure(const CodeConfig& config) override { copier_.configure(config); }

  void save(std::vector<Request> requests, bool backlog) override {
    std::vector<code::Job> jobs;
    jobs.reserve(requests.size());
    for (Request& request : requests) {
      jobs.push_back({.file = std::move(request.file),
                      .done = std::move(request.done),
                      .urgency = backlog ? code::Urgency::kBacklog : code::Urgency::kFresh});
    }
    if (!jobs.empty()) copier_.queue().push(std::move(jobs));
  }

  void hurry(std::uint64_t inode) override {
    copier_.urge();
    copier_.queue().hurry(inode);
  }

  void secure(std::vector<Request> requests) override {
    std::vector<code::Job> jobs;
    for (Request& request : requests) {
      jobs.push_back(needed(code::Kind::kElf, std::move(request.file),
                            same_as(request.known, std::move(request.done))));
      jobs.back().known = std::move(request.known);
    }
    if (jobs.empty()) return;
    copier_.urge();
    copier_.queue().push(std::move(jobs));
  }

  void set_running(std::set<std::string> digests) override {
    store_.code_shelf().set_running(digests);
    copier_.forget_refusals();
  }

  bool has_copy(const SavedCode& code) const override {
    return code.problem.empty() && store_.code_shelf().size_of(code.digest);
  }

  std::uint64_t vanished_copies() const override { return store_.code_shelf().vanished(); }

  void save_vdso(Done done) override {
    MappedFile file;
    file.path = "[vdso]";
    save_now(code::Kind::kVdso, std::move(file), keeping(vdso_, std::move(done)));
  }

  void save_kernel_symbols(Done done) override {
    MappedFile file;
    file.path = "/proc/kallsyms";
    save_now(code::Kind::kKernelSymbols, std::move(file), keeping(kernel_, std::move(done)));
  }

  void save_jit_map(const JitOwner& owner, Done done) override {
    MappedFile file;
    file.path = owner.dump_path.empty() ? fmt::format("/tmp/perf-{}.map", owner.namespace_pid)
                                        : owner.dump_path;
    file.pid = owner.pid;
    file.ancestors = {owner.tid};
    file.uid = owner.uid;
    file.gid = owner.gid;
    file.mapped_at_ns = owner.born_at_ns;
    save_now(code::Kind::kJitMap, std::move(file), std::move(done));
  }

  CodeHandle restore(SavedCode code) override {
    if (code.problem.empty()) {
      if (CodeHandle handle = code::shelf_handle(store_.code_shelf(), code)) return handle;
      code.problem = "its copy was deleted";
      code.lacked_room = true;
    }
    return std::make_shared<SavedCode>(std::move(code));
  }

  void start_collecting() override { store_.code_shelf().start_collecting(); }

  std::string path_of(const SavedCode& code) const override {
    return store_.code_dir() + "/" + code.digest;
  }

 private:
  // Whatever is at the path by now, the answer is about the file that ran.
  static Done same_as(CodeHandle known, Done done) {
    return [known = std::move(known), done = std::move(done)](const CodeHandle& code) {
      const bool same = known->digest.empty() || known->digest == code->digest;
      if (code->problem.empty() && same) return done(code);
      auto lost = std::make_shared<SavedCode>(*known);
      lost->problem =
          code->problem.empty() ? "the file was changed after it was mapped" : code->problem;
      if (!code->lacked_room) {
        lost->problem = fmt::format(
            "{}, and by then {}", known->problem.empty() ? "its copy was deleted" : known->problem,
            lost->problem);
      }
      done(std::move(lost));
    };
  }

  static code::Job needed(code::Kind kind, MappedFile file, Done done) {
    return {.kind = kind,
            .file = std::move(file),
            .done = std::move(done),
            .urgency = code::Urgency::kNeeded,
            .secures = true};
  }

  // Every snapshot needs these two, so they are held like the code of a running program.
  Done keeping(CodeHandle& kept, Done done) {
    return [this, &kept, done = std::move(done)](const CodeHandle& code) {
      if (const std::scoped_lock lock{mutex_}; code->problem.empty()) kept = restore(*code);
      done(code);
    };
  }

  void save_now(code::Kind kind, MappedFile file, Done done) {
    std::vector<code::Job> jobs;
    jobs.push_back(needed(kind, std::move(file), std::move(done)));
    copier_.urge();
    copier_.queue().push(std::move(jobs));
  }

  Store& store_;
  std::mutex mutex_;
  CodeHandle vdso_;
  CodeHandle kernel_;
  code::Copier copier_;  // Last, since its end runs callbacks.
};

}  // namespace

Result<std::unique_ptr<CodeCache>> CodeCache::open(Store& store, const CodeConfig& config) {
  ITRACE_TRY(program, sibling_program("itraced-saver"));
  UniqueFd cancel{::eventfd(0, EFD_CLOEXEC)};
  if (!cancel) return fail_errno(errno, "making an eventfd");
  return std::make_unique<ChildCodeCache>(store, config, std::move(program), std::move(cancel));
}

}  // namespace itrace
