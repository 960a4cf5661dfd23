#include "daemon/history/unwinding.h"

#include <sys/mman.h>

#include "daemon/snapshot/writer.h"
#include "itrace/state/analyst.pb.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::size_t kMostAvoided = 256;
constexpr int kMostAttempts = 8;

struct Files {
  Result<UniqueFd> open(const std::string& name) const {
    if (const auto copy = code.find(name); copy != code.end())
      return open_file(copy->second, O_RDONLY);
    const auto file = made.find(name);
    if (file == made.end()) return fail(ENOENT, "there is no such file");
    return UniqueFd{::fcntl(file->second.get(), F_DUPFD_CLOEXEC, 0)};
  }

  std::map<std::string, UniqueFd> made;
  std::map<std::string, std::string> code;  // The cache's paths.
};

class MemorySnapshot final : public PendingSnapshot {
 public:
  explicit MemorySnapshot(Files& files) : files_(files) {}

  Result<UniqueFd> create(const std::string& name) override {
    files_.made[name].reset(::memfd_create("itraced-batch", MFD_CLOEXEC));
    if (!files_.made[name]) return fail_errno(errno, "making a memory file");
    return files_.open(name);
  }

  Result<> create_behind(const std::string& name, std::function<Result<>(int)> fill) override {
    ITRACE_TRY(file, create(name));
    return fill(file.get());
  }

  Result<> link(const std::string& source, const std::string& name) override {
    sources_[name] = source;
    return {};
  }

  // The analyst keeps symbols by their file's name. Users choose build ids, and not digests.
  Result<> publish(v1::Snapshot& manifest) override {
    for (v1::Code& code : *manifest.mutable_code()) {
      const auto source = sources_.find(code.file());
      if (source == sources_.end()) continue;
      code.set_file(std::string{base_name(source->second)});
      files_.code[code.file()] = source->second;
    }
    return {};
  }

 private:
  Files& files_;
  std::map<std::string, std::string> sources_;
};

}  // namespace

Result<v1::History::Part> Unwinding::run(const SnapshotInput& input) {
  Files files;
  state::Question question;
  question.set_topic(state::Question::HISTORY);
  const BeginSnapshot begin = [&](const v1::Snapshot& /*manifest*/, std::uint64_t /*bytes*/) {
    return std::make_unique<MemorySnapshot>(files);
  };
  ITRACE_CHECK(write_from(0, input, sources_, begin, code_,
                          *question.mutable_manifest() = input.job.header()));
  std::string suspect;
  for (int attempt = 1;; ++attempt) {
    question.mutable_avoided()->Assign(avoided_.begin(), avoided_.end());
    const auto answer = analyst_.ask(question, std::bind_front(&Files::open, &files));
    if (v1::History::Part part; answer && part.ParseFromString(*answer)) return part;
    if (answer) return fail(EBADMSG, "the answer of itraced-analyst is damaged");
    if (answer.error().code != EPIPE || attempt == kMostAttempts) return fail(answer.error());
    // Once, somebody may have killed it.
    const std::string earlier = std::exchange(suspect, valid_utf8(analyst_.subject()));
    if (suspect != earlier || suspect.empty()) continue;
    log::warn("{} on {}, which gets no stacks in the long history", answer.error().message,
              suspect);
    if (avoided_.size() == kMostAvoided) avoided_.pop_front();
    avoided_.push_back(suspect);
  }
}

}  // namespace itrace
