#include "lib/http/http.h"

#include <curl/curl.h>

#include <dlfcn.h>
#include <array>

#include "lib/base/text.h"
#include "lib/base/version.h"

namespace itrace {
namespace {

constexpr long kSecondsToConnect = 10;
constexpr long kSecondsOfStandstill = 30;
constexpr long kLeastBytesPerSecond = 1024;

// It is loaded at its first use, since with its own libraries it would add a half to the time that
// every itracectl takes to start.
void* library() {
  static void* const handle = ::dlopen("libcurl.so.4", RTLD_LAZY);
  return handle;
}

#define ITRACE_CURL(name) reinterpret_cast<decltype(&::name)>(::dlsym(library(), #name))

struct Exchange {
  CURL* curl;
  const Http::Request& request;
  Http::Response response;
  Result<> taken;
};

std::size_t receive(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& [curl, request, response, taken] = *static_cast<Exchange*>(context);
  ITRACE_CURL(curl_easy_getinfo)(curl, CURLINFO_RESPONSE_CODE, &response.status);
  if (request.sink && response.succeeded()) {
    taken = request.sink(bytes_of(std::string_view{data, size}));
  } else if (response.body.append(data, size).size() > request.most_bytes) {
    taken = fail(EFBIG, "the answer is larger than " + format_size(request.most_bytes));
  }
  return taken ? size : 0;
}

}  // namespace

Http::Http(std::string authorities)
    : authorities_(std::move(authorities)), curl_(nullptr, nullptr) {
  if (library() != nullptr) curl_ = {ITRACE_CURL(curl_easy_init)(), ITRACE_CURL(curl_easy_cleanup)};
}

Result<Http::Response> Http::send(const Request& request) {
  CURL* curl = curl_.get();
  if (curl == nullptr) return fail(EAGAIN, "libcurl could not be loaded", "install libcurl4");
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers{nullptr,
                                                             ITRACE_CURL(curl_slist_free_all)};
  for (const std::string& header : request.headers)
    headers.reset(ITRACE_CURL(curl_slist_append)(headers.release(), header.c_str()));
  Exchange exchange{curl, request, {}, {}};
  std::array<char, CURL_ERROR_SIZE> complaint{};
  const auto set = [curl](CURLoption option, auto value) {
    ITRACE_CURL(curl_easy_setopt)(curl, option, value);
  };
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  set(CURLOPT_NOBODY, request.method == "HEAD" ? 1L : 0L);
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_USERAGENT, (std::string{"itraced/"} + kVersion).c_str());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, kSecondsToConnect);
  set(CURLOPT_LOW_SPEED_TIME, kSecondsOfStandstill);
  set(CURLOPT_LOW_SPEED_LIMIT, kLeastBytesPerSecond);
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(request.deadline / std::chrono::milliseconds{1}));
  set(CURLOPT_ERRORBUFFER, complaint.data());
  set(CURLOPT_WRITEFUNCTION, receive);
  set(CURLOPT_WRITEDATA, &exchange);
  if (request.body) {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body->size()));
    set(CURLOPT_POSTFIELDS, request.body->empty() ? "" : request.body->data());
  }
  if (request.signer != nullptr) {
    set(CURLOPT_AWS_SIGV4, ("aws:amz:" + request.signer->region + ":s3").c_str());
    set(CURLOPT_USERNAME, request.signer->key_id.c_str());
    set(CURLOPT_PASSWORD, request.signer->secret.c_str());
  }
  curl_blob authorities{authorities_.data(), authorities_.size(), CURL_BLOB_NOCOPY};
  if (!authorities_.empty()) {
    set(CURLOPT_CAINFO_BLOB, &authorities);
    set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }
  const CURLcode outcome = ITRACE_CURL(curl_easy_perform)(curl);
  ITRACE_CURL(curl_easy_getinfo)(curl, CURLINFO_RESPONSE_CODE, &exchange.response.status);
  if (curl_header* etag = nullptr;
      ITRACE_CURL(curl_easy_header)(curl, "ETag", 0, CURLH_HEADER, -1, &etag) == CURLHE_OK)
    exchange.response.etag = etag->value;
  ITRACE_CURL(curl_easy_reset)(curl);
  ITRACE_CHECK(exchange.taken);
  if (outcome != CURLE_OK)
    return fail(EAGAIN, printable(complaint[0] != '\0' ? complaint.data()
                                                       : ITRACE_CURL(curl_easy_strerror)(outcome)));
  return std::move(exchange.response);
}

std::string percent_encoded(std::string_view text) {
  if (text.empty() || library() == nullptr) return {};
  const std::unique_ptr<char, void (*)(void*)> encoded{
      ITRACE_CURL(curl_easy_escape)(nullptr, text.data(), static_cast<int>(text.size())),
      ITRACE_CURL(curl_free)};
  return encoded ? encoded.get() : "";
}

}  // namespace itrace
