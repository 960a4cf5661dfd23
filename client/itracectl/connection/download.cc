#include "client/itracectl/connection/download.h"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <thread>

#include "lib/base/fd.h"
#include "lib/base/text.h"

namespace itrace::ctl {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxRetries = 6;  // In a row, without a byte between them.
constexpr std::chrono::milliseconds kFirstRetryDelay{250};
constexpr std::chrono::milliseconds kProgressInterval{500};

class Transfer {
 public:
  Transfer(Client& client, const std::string& id, int fd) : client_(client), fd_(fd) {
    result_.id = valid_utf8(id);
    ::EVP_DigestInit_ex(digest_.get(), ::EVP_sha256(), nullptr);
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() {
    if (showed_progress_) std::fputs("\r\033[K", stderr);
  }

  // Counts what the file holds already as received.
  void continue_file() {
    std::vector<std::uint8_t> buffer(kMiB);
    for (ssize_t size = 0; (size = ::read(fd_, buffer.data(), buffer.size())) > 0;) {
      count({buffer.data(), static_cast<std::size_t>(size)});
    }
  }

  // EBADMSG if the bytes do not add up to the checksum.
  Result<Downloaded> run() {
    auto outcome = attempt();
    for (int retries = 0; !outcome && result_.sha256.empty(); ++retries) {
      if (std::exchange(advanced_, false)) retries = 0;
      const int cause = outcome.error().code;
      const bool passing =
          cause == EAGAIN || (begun_ && (cause == ECONNRESET || cause == ECONNREFUSED));
      if (!passing || retries == kMaxRetries) return fail(outcome.error());
      std::this_thread::sleep_for(kFirstRetryDelay * (1 << retries));
      outcome = client_.reconnect();
      if (outcome) outcome = attempt();
    }
    std::array<std::uint8_t, 32> sum{};
    ::EVP_DigestFinal_ex(digest_.get(), sum.data(), nullptr);
    if (to_hex(sum) != result_.sha256) {
      return fail(EBADMSG, "the download does not match its checksum", "try again");
    }
    return result_;
  }

 private:
  Result<> attempt() {
    v1::DownloadSnapshotRequest request;
    request.set_id(result_.id);
    request.set_offset(result_.bytes);
    return client_.download(request, [this](const auto& chunk) { return receive(chunk); });
  }

  Result<> receive(const v1::SnapshotChunk& chunk) {
    if (chunk.offset() != result_.bytes)
      return fail(EBADMSG, "the daemon skipped part of the file");
    if (!chunk.id().empty()) result_.id = chunk.id();  // "latest" may move on before a retry.
    if (auto wrote = write_all(fd_, bytes_of(chunk.data())); !wrote) {
      return fail_in("saving the download", wrote.error());
    }
    count(bytes_of(chunk.data()));
    result_.sha256 = chunk.sha256();
    begun_ = advanced_ = true;
    if (Clock::now() >= next_progress_ && ::isatty(STDERR_FILENO) != 0) {
      fmt::print(stderr, "\r\033[KDownloading: {}", format_size(result_.bytes));
      showed_progress_ = true;
      next_progress_ = Clock::now() + kProgressInterval;
    }
    return {};
  }

  void count(Bytes bytes) {
    ::EVP_DigestUpdate(digest_.get(), bytes.data(), bytes.size());
    result_.bytes += bytes.size();
  }

  Client& client_;
  int fd_;
  Downloaded result_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> digest_{::EVP_MD_CTX_new(), ::EVP_MD_CTX_free};
  bool begun_ = false;
  bool advanced_ = false;
  bool showed_progress_ = false;
  Clock::time_point next_progress_ = Clock::now() + kProgressInterval;
};

// In a shared folder, somebody else may have put a file there in the hope of reading it later.
Result<UniqueFd> open_part(const std::string& path) {
  auto fresh = open_file(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  const bool created = fresh || fresh.error().code != EEXIST;
  ITRACE_TRY(file, created ? std::move(fresh) : open_file(path, O_RDWR | O_NOFOLLOW));
  struct stat status {};
  ::fstat(file.get(), &status);
  if (!S_ISREG(status.st_mode) || status.st_nlink != 1 ||
      (!created && status.st_uid != ::geteuid()) || ::flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    return fail(EBUSY, path + " is in use", "remove it, or save under another name");
  }
  ::fchmod(file.get(), 0600);  // Some file systems have no modes.
  return std::move(file);
}

Result<Downloaded> download_via_part(Client& client, const std::string& id,
                                     const std::string& path) {
  const std::string part = path + ".part";
  ITRACE_TRY(file, open_part(part));
  const bool continued = ::lseek(file.get(), 0, SEEK_END) > 0;
  ::lseek(file.get(), 0, SEEK_SET);
  Transfer transfer{client, id, file.get()};
  transfer.continue_file();
  auto result = transfer.run();
  const auto spoilt = [&] {
    return !result && (result.error().code == EBADMSG || result.error().code == ERANGE);
  };
  // What was there belonged to another snapshot.
  if (continued && spoilt() && ::ftruncate(file.get(), 0) == 0) {
    ::lseek(file.get(), 0, SEEK_SET);
    result = download_to_fd(client, id, file.get());
  }
  if (spoilt() || ::lseek(file.get(), 0, SEEK_END) == 0) ::unlink(part.c_str());
  if (result && (::fsync(file.get()) != 0 || ::rename(part.c_str(), path.c_str()) != 0)) {
    const int cause = errno;
    return fail_errno(cause, "saving " + path);
  }
  return result;
}

}  // namespace

Result<Downloaded> download_to_fd(Client& client, const std::string& id, int fd) {
  return Transfer{client, id, fd}.run();
}

Result<> check_destination(const std::string& path) {
  if (path.empty()) return wrong_usage("-o names no file");
  if (names_stdout(path)) {
    if (::isatty(STDOUT_FILENO) == 0) return {};
    return wrong_usage("a snapshot is not for a terminal", "redirect the output, or name a file");
  }
  if (::access(path.c_str(), W_OK) == 0) return {};
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  if (errno == ENOENT && ::access(folder.c_str(), W_OK) == 0) return {};
  const int cause = errno;
  return fail_errno(cause, "cannot write " + path);
}

Result<Downloaded> download_to_file(Client& client, const std::string& id,
                                    const std::string& path) {
  ITRACE_CHECK(check_destination(path));
  struct stat status {};
  const bool exists = !names_stdout(path) && ::stat(path.c_str(), &status) == 0;
  if (exists && S_ISDIR(status.st_mode)) {
    ITRACE_TRY(snapshot, client.get(id));
    return download_to_file(client, snapshot.id(),
                            fmt::format("{}/{}.itrace", path, base_name(snapshot.id())));
  }
  Result<Downloaded> result;
  if (names_stdout(path)) {
    result = download_to_fd(client, id, STDOUT_FILENO);
  } else if (exists && !S_ISREG(status.st_mode)) {
    ITRACE_TRY(device, open_file(path, O_WRONLY));
    result = download_to_fd(client, id, device.get());
  } else {
    result = download_via_part(client, id, path);
  }
  if (result) result->file = path;
  return result;
}

}  // namespace itrace::ctl
