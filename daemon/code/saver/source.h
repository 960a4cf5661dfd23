// An open file, on its way to being hashed and copied a step at a time.
#pragma once

#include <openssl/evp.h>

#include <memory>
#include <string>
#include <vector>

#include "daemon/code/saver/locator.h"
#include "daemon/code/wire.h"

namespace itrace::code {

class Source {
 public:
  // Carries out kOpen. Null if the answer is anything but kDone.
  static std::unique_ptr<Source> open(Locator& locator, const Order& order, Answer& answer);

  Source(Kind kind, Located found);

  // Each does one step, and returns whether that was the last.
  Result<bool> load(Answer& answer);
  // With an empty `target`, it only hashes. After the last step it starts over.
  Result<bool> copy(const std::string& target, Answer& answer);

 private:
  Result<Bytes> read_step(MutableBytes buffer);
  Result<> write_step(const std::string& target, Bytes bytes);
  Result<> finish(Answer& answer);

  const Kind kind_;
  UniqueFd file_;
  Stamp stamp_;
  std::string unwritten_;
  const decltype(Located::only_for) only_for_;
  UniqueFd stream_;  // /proc/kallsyms, while it is loaded into file_.
  UniqueFd output_;
  std::uint64_t offset_ = 0;
  std::vector<bool> cold_;  // The steps that only we bring into the page cache.
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash_{::EVP_MD_CTX_new(), ::EVP_MD_CTX_free};
};

}  // namespace itrace::code
