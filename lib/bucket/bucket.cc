#include "lib/bucket/bucket.h"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <array>
#include <pugixml.hpp>
#include <sstream>
#include <thread>

#include "lib/base/text.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

constexpr int kTries = 3;
constexpr auto kFirstPause = 250ms;

pugi::xml_document xml_of(const std::string& text) {
  pugi::xml_document document;
  document.load_buffer(text.data(), text.size());
  return document;
}

// Only the code is quoted: the rest of an error can hold the request, with its credentials.
Failure refusal(const Http::Response& response, const BucketAddress& address) {
  const pugi::xml_document document = xml_of(response.body);
  const std::string code = std::string{document.child("Error").child_value("Code")}.substr(0, 64);
  static const std::map<std::string, const char*> kRemedies{
      {"NoSuchBucket", "make the bucket, or check its name"},
      {"AccessDenied", "check what the credentials may do in the bucket"},
      {"InvalidAccessKeyId", "check the credentials and the endpoint"},
      {"SignatureDoesNotMatch", "check the secret key"},
      {"ExpiredToken", "renew the credentials"},
      {"RequestTimeTooSkewed", "set this machine's clock"},
      {"PermanentRedirect", "set the bucket's region"},
      {"AuthorizationHeaderMalformed", "set the bucket's region"}};
  const auto remedy = kRemedies.find(code);
  // S3 may report a failure in the body of a success, and calls a slow request a bad one.
  const bool passing = response.is_passing() || response.succeeded() || code == "RequestTimeout";
  const bool absent = response.status == 404 && code != "NoSuchBucket";
  return fail(passing                  ? EAGAIN
              : absent                 ? ENOENT
              : response.status == 403 ? EACCES
                                       : EIO,
              printable(fmt::format("{} answered {} {}", address.root, response.status, code)),
              remedy != kRemedies.end() ? remedy->second : "");
}

}  // namespace

std::string digest_of(Bytes bytes) {
  std::array<std::uint8_t, SHA256_DIGEST_LENGTH> digest{};
  ::SHA256(bytes.data(), bytes.size(), digest.data());
  return to_hex(digest);
}

Bucket::Bucket(BucketAddress address, const Account& account)
    : address_(std::move(address)),
      signer_{address_.region, account.key_id, account.secret},
      session_token_(account.session_token),
      http_(account.authorities) {}

// libcurl 7.88 signs the URL as it is given, so that is already in the canonical form: encoded
// once, and with its query sorted and each name followed by a sign. The body is signed through its
// header.
Result<Http::Response> Bucket::call(Http::Request request, const std::string& key,
                                    const Query& query,
                                    const std::function<Http::Sink()>& sink_for_try) {
  std::vector<std::string> parts;
  const std::string path = key.empty() ? "" : address_.prefix + key;
  for (const std::string_view part : split(path, '/')) parts.push_back(percent_encoded(part));
  request.url = address_.root + join(parts, "/");
  for (char separator = '?'; const auto& [name, value] : query)
    request.url +=
        fmt::format("{}{}={}", std::exchange(separator, '&'), name, percent_encoded(value));
  request.signer = &signer_;
  request.headers = {"x-amz-content-sha256: " + digest_of(bytes_of(request.body.value_or("")))};
  if (request.body) request.headers.emplace_back("content-type: application/octet-stream");
  if (!session_token_.empty()) request.headers.push_back("x-amz-security-token: " + session_token_);

  for (int tries = 1;; ++tries) {
    if (sink_for_try) request.sink = sink_for_try();
    auto response = http_.send(request);
    if (response && (!response->succeeded() ||
                     (request.method == "POST" && !xml_of(response->body).child("Error").empty())))
      response = refusal(*response, address_);
    if (response || response.error().code != EAGAIN || tries == kTries) return response;
    std::this_thread::sleep_for(kFirstPause * tries * tries);
  }
}

Result<bool> Bucket::has(const std::string& key) {
  const auto response = call({.method = "HEAD", .url = {}}, key);
  // Without the right to list the bucket, what is absent is forbidden.
  if (response || response.error().code == ENOENT || response.error().code == EACCES)
    return response.has_value();
  return fail(response.error());
}

Result<std::string> Bucket::get(const std::string& key, std::size_t most_bytes) {
  ITRACE_TRY(response, call({.method = "GET", .url = {}, .most_bytes = most_bytes}, key));
  return std::move(response.body);
}

Result<> Bucket::get(const std::string& key, const std::function<Http::Sink()>& sink_for_try) {
  ITRACE_CHECK(call({.method = "GET", .url = {}}, key, {}, sink_for_try));
  return {};
}

Result<> Bucket::list(const std::string& start, std::size_t page,
                      const std::function<bool(const std::string&)>& each) {
  Query query{
      {"list-type", "2"}, {"max-keys", std::to_string(page)}, {"prefix", address_.prefix + start}};
  while (true) {
    ITRACE_TRY(response, call({.method = "GET", .url = {}}, "", query));
    const pugi::xml_document document = xml_of(response.body);
    const pugi::xml_node result = document.child("ListBucketResult");
    const auto is_no_list = [&] {
      return fail(EIO, address_.root + " does not answer as S3 does", "check the endpoint");
    };
    if (result.empty()) return is_no_list();
    for (const pugi::xml_node entry : result.children("Contents")) {
      const std::string key = entry.child_value("Key");
      if (key.starts_with(query["prefix"]) && !each(key.substr(address_.prefix.size()))) return {};
    }
    // A page may be short, or even empty, and still not be the last.
    if (!result.child("IsTruncated").text().as_bool()) return {};
    const std::string token = result.child_value("NextContinuationToken");
    if (token.empty() || std::exchange(query["continuation-token"], token) == token)
      return is_no_list();
    query["max-keys"] = std::to_string(kLargestPage);
  }
}

class Bucket::Upload {
 public:
  Upload(Bucket& bucket, std::string key, std::function<void(const std::string&)> unfinished)
      : bucket_(bucket), key_(std::move(key)), unfinished_(std::move(unfinished)) {}

  Result<> add(Bytes bytes) {
    for (std::string_view rest = text_of(bytes); !rest.empty();) {
      if (part_.size() == kPartBytes) ITRACE_CHECK(send_part());
      const std::string_view piece = rest.substr(0, kPartBytes - part_.size());
      part_ += piece;
      rest.remove_prefix(piece.size());
    }
    return {};
  }

  Result<> finish() {
    if (id_.empty()) return send("PUT", part_, {}).map([](const auto& /*response*/) {});
    ITRACE_CHECK(send_part());
    std::ostringstream text;
    parts_.save(text, "", pugi::format_raw);
    ITRACE_CHECK(send("POST", text.str(), {{"uploadId", id_}}));
    note("");
    return {};
  }

  void abandon() {
    if (!id_.empty() && bucket_.abandon(key_ + " " + id_)) note("");
  }

 private:
  Result<Http::Response> send(const char* method, std::string_view body, const Query& query) {
    return bucket_.call({.method = method, .url = {}, .body = body}, key_, query);
  }

  void note(const std::string& text) const {
    if (unfinished_) unfinished_(text);
  }

  Result<> send_part() {
    if (id_.empty()) {
      ITRACE_TRY(begun, send("POST", "", {{"uploads", ""}}));
      id_ = xml_of(begun.body).child("InitiateMultipartUploadResult").child_value("UploadId");
      if (id_.empty()) return fail(EIO, "the server takes no multipart uploads");
      note(key_ + " " + id_);
      parts_.append_child("CompleteMultipartUpload").append_attribute("xmlns") =
          "http://s3.amazonaws.com/doc/2006-03-01/";
    }
    if (++count_ > kMaxParts)
      return fail(EFBIG, "it is larger than " + format_size(kMaxParts * kPartBytes));
    ITRACE_TRY(sent,
               send("PUT", part_, {{"partNumber", std::to_string(count_)}, {"uploadId", id_}}));
    pugi::xml_node part = parts_.first_child().append_child("Part");
    part.append_child("PartNumber").text() = count_;
    part.append_child("ETag").text() = sent.etag.c_str();
    part_.clear();
    return {};
  }

  Bucket& bucket_;
  const std::string key_;
  const std::function<void(const std::string&)> unfinished_;
  std::string id_;
  std::string part_;
  std::size_t count_ = 0;
  pugi::xml_document parts_;
};

Result<> Bucket::put(const std::string& key, const Producer& produce,
                     const std::function<void(const std::string&)>& unfinished) {
  Upload upload{*this, key, unfinished};
  Result<> outcome = produce(std::bind_front(&Upload::add, &upload));
  if (outcome) outcome = upload.finish();
  if (!outcome) upload.abandon();
  return outcome;
}

Result<> Bucket::abandon(std::string_view unfinished) {
  const std::string key{take(unfinished, ' ')};
  const auto response =
      call({.method = "DELETE", .url = {}}, key, {{"uploadId", std::string{unfinished}}});
  if (!response && response.error().code != ENOENT) return fail(response.error());
  return {};
}

}  // namespace itrace
