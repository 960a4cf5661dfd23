#include "daemon/courier/program/errands.h"
#include "daemon/helper/child/child.h"
#include "lib/base/mapping.h"
#include "lib/bucket/code.h"
#include "lib/bucket/keys.h"
#include "lib/snapshot/archive.h"
#include "lib/snapshot/manifest.h"

namespace itrace::courier {
namespace {

void note_unfinished(const std::string& unfinished) { (void)helper::turn_to(unfinished); }

Result<UniqueFd> open_in_snapshot(const std::string& name) {
  return helper::ask_for("snapshot/" + name);
}

// Adds its length to the snapshot's size.
Result<> put_archive(Bucket& bucket, const Bucket::Producer& produce, v1::Snapshot& snapshot) {
  const auto counted = [&](const Http::Sink& sink) {
    return produce([&](Bytes bytes) {
      snapshot.set_size_bytes(snapshot.size_bytes() + bytes.size());
      return sink(bytes);
    });
  };
  return bucket.put(bucket::archive_key(bucket::fleet_id_of(snapshot)), counted, note_unfinished);
}

Result<> put_redacted(Bucket& bucket, v1::StoredSnapshot& stored) {
  // Redacting is costly, and during an outage would be for nothing at each try.
  ITRACE_CHECK(bucket.has(bucket::code_key("none")));
  ITRACE_TRY(file, helper::ask_for("redacted"));
  state::Package package;
  if (!package.ParseFromFileDescriptor(file.get()))
    return fail(EAGAIN, "the redacted snapshot is damaged");
  *stored.mutable_snapshot() = package.manifest();
  return put_archive(
      bucket, [&](const Http::Sink& sink) { return sink(bytes_of(package.archive())); },
      *stored.mutable_snapshot());
}

Result<> put_whole(Bucket& bucket, const state::Errand& errand, v1::StoredSnapshot& stored) {
  v1::Snapshot& snapshot = *stored.mutable_snapshot() = errand.upload().manifest();
  for (const v1::Code& code : snapshot.code()) {
    ITRACE_TRY(file, open_in_snapshot(code.file()));
    ITRACE_TRY(content, Mapping::of_file(file.get()));
    ITRACE_TRY(sha256, bucket::put_code(bucket, content.bytes(), note_unfinished));
    (*stored.mutable_code())[code.file()] = sha256;
  }
  const auto& files = errand.upload().files();
  const state::Parcel& parcel = errand.parcel();
  ITRACE_TRY(archive, ArchiveStream::open({files.begin(), files.end()}, open_in_snapshot,
                                          parcel.has_analysis() ? to_json(parcel.analysis()) : ""));
  return put_archive(bucket, std::bind_front(&ArchiveStream::drain, archive.get()), snapshot);
}

Result<> try_upload(const state::Errand& errand, const std::string& authorities) {
  const state::Errand::Upload& task = errand.upload();
  const state::Parcel& parcel = errand.parcel();
  note_unfinished(parcel.unfinished());
  ITRACE_TRY(credentials, read_setting("credentials"));
  auto account = Account::parse(credentials);
  if (!account) return fail_in("the file of credentials", account.error());
  account->authorities = authorities;
  ITRACE_TRY(address, BucketAddress::parse(task.url(), task.endpoint(), task.region()));
  Bucket bucket{std::move(address), *account};
  if (!parcel.unfinished().empty()) {
    // Without the right to abort, the parts stay for the bucket's own rules.
    if (auto freed = bucket.abandon(parcel.unfinished()); !freed && freed.error().code == EAGAIN)
      return freed;
    note_unfinished("");
  }

  v1::StoredSnapshot stored;
  ITRACE_CHECK(task.has_manifest() ? put_whole(bucket, errand, stored)
                                   : put_redacted(bucket, stored));
  if (parcel.has_analysis()) *stored.mutable_snapshot()->mutable_analysis() = parcel.analysis();
  // Last, since a snapshot is in the store from the moment that this is.
  return bucket.put(
      bucket::index_key(stored.snapshot(), Bucket::kLongestKey - bucket.address().prefix.size()),
      [&](const Http::Sink& sink) { return sink(bytes_of(to_json(stored, JsonStyle::kOneLine))); },
      note_unfinished);
}

}  // namespace

// Whatever a server refuses, an administrator can put right.
Result<> upload(const state::Errand& errand, const std::string& authorities) {
  Result<> outcome = try_upload(errand, authorities);
  if (!outcome && outcome.error().code != EFBIG) outcome.error().code = EAGAIN;
  return outcome;
}

}  // namespace itrace::courier
