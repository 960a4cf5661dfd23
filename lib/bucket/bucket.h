// The few calls of S3 that snapshots need. Keys are relative to the address's prefix. What the
// server or the network may get over is tried three times. For one thread at a time.
#pragma once

#include <map>

#include "lib/bucket/account.h"
#include "lib/bucket/address.h"
#include "lib/http/http.h"

namespace itrace {

class Bucket {
 public:
  // S3 wants parts of 5 MiB or more, and at most 10,000 of them.
  static constexpr std::size_t kPartBytes = 8 * kMiB;
  static constexpr std::size_t kMaxParts = 10000;
  static constexpr std::size_t kLongestKey = 1024;  // With the prefix.
  static constexpr std::size_t kLargestPage = 1000;

  Bucket(BucketAddress address, const Account& account);

  const BucketAddress& address() const { return address_; }

  // False also where the account may not ask.
  Result<bool> has(const std::string& key);
  // ENOENT if there is no such object.
  Result<std::string> get(const std::string& key, std::size_t most_bytes);
  // `sink_for_try` is called before each try, which begins anew.
  Result<> get(const std::string& key, const std::function<Http::Sink()>& sink_for_try);
  // In the order of their bytes, until `each` gives false.
  Result<> list(const std::string& start, std::size_t page,
                const std::function<bool(const std::string& key)>& each);

  // `produce` gives the content to its argument, in pieces of any size. A large object goes in
  // parts, and appears only when it is whole. `unfinished` is told what abandon() would need if
  // this process died, and an empty text once that is over.
  using Producer = std::function<Result<>(const Http::Sink&)>;
  Result<> put(const std::string& key, const Producer& produce,
               const std::function<void(const std::string&)>& unfinished = {});
  // Frees the parts, which S3 would otherwise keep and charge for.
  Result<> abandon(std::string_view unfinished);

 private:
  using Query = std::map<std::string, std::string>;
  class Upload;

  Result<Http::Response> call(Http::Request request, const std::string& key,
                              const Query& query = {},
                              const std::function<Http::Sink()>& sink_for_try = {});

  BucketAddress address_;
  Http::Signer signer_;
  std::string session_token_;
  Http http_;
};

// The SHA-256 in hex.
std::string digest_of(Bytes bytes);

}  // namespace itrace
