#include "daemon/api/service/downloads.h"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <sys/resource.h>

#include <array>

#include "daemon/api/service/audit.h"
#include "daemon/store/store.h"
#include "itrace/v1/recorder.pb.h"
#include "lib/base/text.h"
#include "lib/snapshot/archive.h"
#include "lib/snapshot/manifest.h"

namespace itrace::api {
namespace {

constexpr std::size_t kChunkBytes = 128 * kKiB;
constexpr std::size_t kTasksPerDownload = 4;
constexpr int kNiceness = 10;

}  // namespace

class Downloads::Job {
 public:
  Job(Caller caller, std::string id, std::uint64_t offset, Quota::Slot slot)
      : caller_(std::move(caller)), id_(std::move(id)), offset_(offset), slot_(std::move(slot)) {}

  const Caller& caller() const { return caller_; }
  const std::string& id() const { return id_; }
  bool finished() const { return finished_; }

  // Null if the bytes that this step made all lie before the offset. They must be made all the
  // same, for the compressor's state and the checksum.
  Result<std::optional<v1::SnapshotChunk>> step(Store& store) {
    if (!archive_) ITRACE_CHECK(open(store));
    std::string data(kChunkBytes, '\0');
    ITRACE_TRY(size, archive_->read({reinterpret_cast<std::uint8_t*>(data.data()), data.size()}));
    data.resize(size);
    ::EVP_DigestUpdate(digest_.get(), data.data(), size);
    const std::uint64_t start = std::exchange(made_, made_ + size);
    finished_ = size < kChunkBytes;
    if (finished_ && offset_ > made_) {
      return fail(ERANGE, fmt::format("offset {} is past the end of the {} bytes", offset_, made_));
    }
    if (!finished_ && made_ <= offset_) return std::nullopt;

    v1::SnapshotChunk chunk;
    if (start <= offset_) chunk.set_id(lease_->id());
    chunk.set_offset(std::max(start, offset_));
    data.erase(0, chunk.offset() - start);
    chunk.set_data(std::move(data));
    if (finished_) {
      std::array<std::uint8_t, 32> sum{};
      ::EVP_DigestFinal_ex(digest_.get(), sum.data(), nullptr);
      chunk.set_sha256(to_hex(sum));
      chunk.set_total_bytes(made_);
    }
    return chunk;
  }

 private:
  Result<> open(Store& store) {
    if (!digest_ || ::EVP_DigestInit_ex(digest_.get(), ::EVP_sha256(), nullptr) != 1) {
      return fail(EIO, "OpenSSL offers no SHA-256");
    }
    ITRACE_TRY(lease, store.lease(id_));
    v1::Snapshot manifest;
    ITRACE_CHECK(store.get(lease->id(), manifest));
    // Without a manifest, nothing says that it is not for root alone.
    if (manifest.format_version() == 0) manifest.set_root_only(true);
    ITRACE_CHECK(check_access(caller_, manifest));
    lease_ = std::move(lease);
    ITRACE_TRY(archive,
               ArchiveStream::open(lease_->dir(),
                                   manifest.has_analysis() ? to_json(manifest.analysis()) : ""));
    archive_ = std::move(archive);
    audit(caller_, "download",
          fmt::format("downloads snapshot {}{}", lease_->id(),
                      offset_ == 0 ? "" : fmt::format(" from byte {}", offset_)));
    return {};
  }

  Caller caller_;
  std::string id_;
  std::uint64_t offset_;
  Quota::Slot slot_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> digest_{::EVP_MD_CTX_new(), ::EVP_MD_CTX_free};
  std::unique_ptr<SnapshotLease> lease_;
  std::unique_ptr<ArchiveStream> archive_;  // Destroyed before the lease.
  std::uint64_t made_ = 0;
  bool finished_ = false;
};

// Its tasks use `owner_`, and do not run once that is gone.
class Downloads::Handle final : public Stream<v1::SnapshotChunk> {
 public:
  Handle(Downloads& owner, std::uint64_t key)
      : owner_(owner), mailbox_(owner.mailbox_), key_(key) {}

  ~Handle() override {
    mailbox_.post([&owner = owner_, key = key_] { owner.jobs_.erase(key); });
  }

  void next(Reply<std::optional<v1::SnapshotChunk>> reply) override {
    mailbox_.post([&owner = owner_, key = key_, reply = std::move(reply)] {
      owner.advance_once_saved(key, reply);
    });
  }

 private:
  Downloads& owner_;
  Mailbox mailbox_;
  std::uint64_t key_;
};

Downloads::Downloads(Store& store, Unsaved& unsaved)
    : store_(store),
      unsaved_(unsaved),
      // The queue cannot fill: a job holds its slot of the quota until its last task has run.
      mailbox_([this](Task task) { std::ignore = worker_.try_post(std::move(task)); }),
      worker_("itraced-send", (kDownloads.total + 1) * kTasksPerDownload) {
  // Compression yields to applications and to the recorder. On Linux this affects one thread.
  mailbox_.post([] { ::setpriority(PRIO_PROCESS, 0, kNiceness); });
}

Downloads::~Downloads() { mailbox_.close(); }

StreamResult<v1::SnapshotChunk> Downloads::start(const Caller& caller, const std::string& id,
                                                 std::uint64_t offset) {
  ITRACE_TRY(slot, quota_.take(caller.identity));
  const std::uint64_t key = next_key_++;
  mailbox_.post([this, key, caller, id, offset, slot] {
    jobs_[key] = std::make_unique<Job>(caller, id, offset, slot);
  });
  return std::make_shared<Handle>(*this, key);
}

void Downloads::advance_once_saved(std::uint64_t key,
                                   const Reply<std::optional<v1::SnapshotChunk>>& reply) {
  const auto found = jobs_.find(key);
  if (found == jobs_.end()) return;
  unsaved_.after(found->second->id(), [this, key, reply] {
    mailbox_.post([this, key, reply] { advance(key, reply); });
  });
}

void Downloads::advance(std::uint64_t key, const Reply<std::optional<v1::SnapshotChunk>>& reply) {
  const auto found = jobs_.find(key);
  if (found == jobs_.end()) return;
  Job& job = *found->second;
  if (job.finished()) return reply(std::nullopt);
  auto chunk = job.step(store_);
  if (!chunk) audit_failure(job.caller(), "download", chunk.error());
  if (!chunk || *chunk) return reply(std::move(chunk));
  mailbox_.post([this, key, reply] { advance(key, reply); });  // The others get their turn.
}

}  // namespace itrace::api
