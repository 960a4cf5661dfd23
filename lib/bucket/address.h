// Where in an S3-compatible store a fleet keeps its snapshots.
#pragma once

#include <string>

#include "lib/base/error.h"

namespace itrace {

struct BucketAddress {
  static constexpr std::size_t kLongestPrefix = 200;

  // s3://BUCKET/PREFIX. With no endpoint it is Amazon's, and with no region us-east-1.
  static Result<BucketAddress> parse(std::string_view url, std::string_view endpoint = {},
                                     std::string_view region = {});

  std::string bucket;
  std::string prefix;  // Empty, or with a slash at its end.
  std::string region;
  std::string root;  // The bucket's URL, with a slash at its end.
};

// Never quotes it.
Result<> check_http_url(std::string_view url);

}  // namespace itrace
