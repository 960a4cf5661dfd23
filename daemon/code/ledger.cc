#include "daemon/code/ledger.h"

#include "daemon/store/code_shelf.h"
#include "lib/base/text.h"

namespace itrace::code {

Ledger::Ledger(std::string path, const CodeShelf& shelf) : path_(std::move(path)), shelf_(shelf) {
  // A torn line names a digest that is not on the shelf, and is dropped with the rest of those.
  const std::string text = read_file(path_, (kMaxEntries + 1) * sizeof(Line)).value_or("");
  for (std::size_t at = 0; at + sizeof(Line) <= text.size(); at += sizeof(Line)) {
    const auto line = load<Line>(bytes_of(text), at);
    digests_[line.key] = line.digest;
  }
  rewrite();
}

std::optional<std::string> Ledger::find(const VersionKey& key) const {
  const auto found = digests_.find(key);
  if (found == digests_.end()) return std::nullopt;
  return to_hex(found->second);
}

void Ledger::add(const VersionKey& key, const Digest& digest) {
  if (lines_ >= kMaxEntries) rewrite();
  digests_[key] = digest;
  const Line line{.key = key, .digest = digest};
  (void)write_all_at(file_.get(), object_bytes(line), lines_++ * sizeof line);
}

void Ledger::rewrite() {
  std::erase_if(digests_, [&](const auto& each) { return !shelf_.size_of(to_hex(each.second)); });
  while (digests_.size() > kMaxEntries / 2) digests_.erase(digests_.begin());
  std::string text;
  for (const auto& [key, digest] : digests_) {
    text += text_of(object_bytes(Line{.key = key, .digest = digest}));
  }
  lines_ = digests_.size();
  file_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  (void)write_all(file_.get(), bytes_of(text));
}

}  // namespace itrace::code
