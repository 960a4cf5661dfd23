#include "lib/bucket/address.h"

#include <fmt/core.h>

#include <algorithm>

#include "lib/base/text.h"

namespace itrace {
namespace {

bool is_name(std::string_view text, std::string_view others) {
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char each) {
    return std::isalnum(each) != 0 ||
           others.find(static_cast<char>(each)) != std::string_view::npos;
  });
}

}  // namespace

Result<> check_http_url(std::string_view url) {
  const std::string_view rest = url.substr(std::min(url.size(), url.find("//") + 2));
  if ((!url.starts_with("http://") && !url.starts_with("https://")) || rest.empty() ||
      rest[0] == '/')
    return fail(EINVAL, "it is not an HTTP address", "write it like https://HOST/PATH");
  if (std::ranges::any_of(url, [](unsigned char each) { return each <= ' '; }))
    return fail(EINVAL, "it has a space or a line break", "remove it, or write %20");
  return {};
}

Result<BucketAddress> BucketAddress::parse(std::string_view url, std::string_view endpoint,
                                           std::string_view region) {
  constexpr std::string_view kScheme = "s3://";
  std::string_view rest = url.starts_with(kScheme) ? url.substr(kScheme.size()) : "";
  BucketAddress address;
  address.bucket = take(rest, '/');
  if (!is_name(address.bucket, ".-_"))
    return fail(EINVAL, "it is not the address of a bucket",
                "write s3://BUCKET/PREFIX, and give a server other than Amazon's as the endpoint");
  for (const std::string_view part : split(rest, '/')) {
    if (part == "." || part == ".." || printable(part) != part)
      return fail(EINVAL, "its prefix has dots for a folder, or what cannot be printed",
                  "use plain names");
    address.prefix += std::string{part} + '/';
  }
  if (address.prefix.size() > kLongestPrefix)
    return fail(EINVAL, "its prefix is too long",
                fmt::format("use at most {} bytes", kLongestPrefix));
  address.region = region.empty() ? "us-east-1" : region;
  if (!is_name(address.region, "-_"))
    return fail(EINVAL, "its region is not a name", "write it like eu-west-1");

  if (!endpoint.empty()) {
    if (const auto valid = check_http_url(endpoint); !valid)
      return fail_in("its endpoint", valid.error());
    if (endpoint.find_first_of("@?#") != std::string_view::npos)
      return fail(EINVAL, "its endpoint has credentials or a query",
                  "write it like https://HOST:PORT");
    address.root = fmt::format("{}/{}/", endpoint.substr(0, endpoint.find_last_not_of('/') + 1),
                               address.bucket);
    return address;
  }
  const std::string host = fmt::format("s3.{}.amazonaws.com{}", address.region,
                                       address.region.starts_with("cn-") ? ".cn" : "");
  // Amazon's certificate covers one label before its own name.
  address.root = is_name(address.bucket, "-") ? fmt::format("https://{}.{}/", address.bucket, host)
                                              : fmt::format("https://{}/{}/", host, address.bucket);
  return address;
}

}  // namespace itrace
