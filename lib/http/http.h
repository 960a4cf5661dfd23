// HTTP and HTTPS, through libcurl. No redirect is followed, and no error quotes a URL, since a
// webhook's is its password.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/base/error.h"
#include "lib/base/units.h"

namespace itrace {

// Keeps its connection. For one thread at a time.
class Http {
 public:
  using Sink = std::function<Result<>(Bytes)>;

  // For AWS's Signature Version 4.
  struct Signer {
    std::string region;
    std::string key_id;
    std::string secret;
  };

  // NOLINTBEGIN(readability-redundant-member-init): the braces make these fields optional.
  struct Request {
    std::string method;
    std::string url;
    std::vector<std::string> headers{};
    std::optional<std::string_view> body{};
    // Takes the body of a success, which is otherwise kept up to `most_bytes`.
    Sink sink{};
    std::size_t most_bytes = 4 * kMiB;
    // For the whole. Without one, it fails when hardly anything has moved for 30 s.
    Duration deadline{};
    const Signer* signer = nullptr;
  };
  // NOLINTEND(readability-redundant-member-init)

  struct Response {
    long status = 0;
    std::string body;
    std::string etag;

    bool succeeded() const { return status / 100 == 2; }
    // Whether the same request may fare better later.
    bool is_passing() const { return status >= 500 || status == 408 || status == 429; }
  };

  // `authorities` is PEM, in place of the system's.
  explicit Http(std::string authorities = {});

  // EAGAIN if no whole answer came.
  Result<Response> send(const Request& request);

 private:
  std::string authorities_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// With every byte but the unreserved ones as %XX.
std::string percent_encoded(std::string_view text);

}  // namespace itrace
