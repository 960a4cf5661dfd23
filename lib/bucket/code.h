// Code in a bucket: compressed, and once for all who have the same bytes.
#pragma once

#include "lib/bucket/bucket.h"

namespace itrace::bucket {

// Returns its SHA-256. `unfinished` is as in Bucket::put.
Result<std::string> put_code(Bucket& bucket, Bytes content,
                             const std::function<void(const std::string&)>& unfinished);
// Into an empty file. EBADMSG unless it has that SHA-256 and size.
Result<> get_code(Bucket& bucket, const std::string& sha256, std::uint64_t size, int fd);

}  // namespace itrace::bucket
