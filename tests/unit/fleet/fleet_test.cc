#include <gmock/gmock.h>

#include "daemon/courier/outbox.h"
#include "daemon/store/eviction.h"
#include "lib/base/service.h"
#include "lib/base/text.h"
#include "lib/bucket/account.h"
#include "lib/bucket/address.h"
#include "lib/bucket/keys.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr const char* kChat = "notify.chat";

state::Parcel parcel(const std::string& destination, const std::string& id,
                     const std::string& service = "shop") {
  state::Parcel made;
  made.set_destination(destination);
  made.set_id(id);
  made.set_service(service);
  if (destination == kChat) made.mutable_alert()->set_signature("1-" + service);
  return made;
}

Outbox outbox_for(const std::string& destination, const std::vector<std::string>& known = {}) {
  Outbox outbox;
  outbox.set_destinations({destination}, known);
  return outbox;
}

std::vector<std::string> deliver_all(Outbox& outbox, const std::string& destination) {
  std::vector<std::string> ids;
  while (const state::Parcel* next = outbox.take(destination)) {
    ids.push_back(next->id());
    outbox.finish(state::Parcel{*next}, {}, 0);
  }
  return ids;
}

TEST(Outbox, PausesDoubleUpToAMinuteAndAnAlertIsGivenUpAfterAnHour) {
  Outbox outbox = outbox_for(kChat);
  outbox.add(parcel(kChat, "a"), true);
  std::vector<Duration> pauses;
  Duration now{};
  while (const state::Parcel* next = outbox.take(kChat))
    now +=
        pauses.emplace_back(outbox.finish(state::Parcel{*next}, fail(EAGAIN, "down"), now.count()));
  EXPECT_THAT(std::vector(pauses.begin(), pauses.begin() + 8),
              ElementsAre(1s, 2s, 4s, 8s, 16s, 32s, 1min, 1min));
  EXPECT_TRUE(now > 1h && now < 63min);
  // Nobody has heard of that bug, so its next crash is news.
  outbox.add(parcel(kChat, "b"), true);
  EXPECT_THAT(deliver_all(outbox, kChat), ElementsAre("b"));
}

TEST(Outbox, OneThatAlwaysFailsKeepsNoOtherBack) {
  Outbox outbox = outbox_for(Outbox::kUpload);
  for (const char* id : {"bad", "good"}) outbox.add(parcel(Outbox::kUpload, id), false);
  outbox.finish(state::Parcel{*outbox.take(Outbox::kUpload)}, fail(EAGAIN, "no"),
                Duration{100h}.count());
  EXPECT_THAT(deliver_all(outbox, Outbox::kUpload), ElementsAre("good", "bad"));
}

TEST(Outbox, ALoopPushesOutOnlyItsOwn) {
  Outbox outbox = outbox_for(Outbox::kUpload);
  outbox.add(parcel(Outbox::kUpload, "rare", "mail"), false);
  for (int count = 0; count < 1100; ++count)
    outbox.add(parcel(Outbox::kUpload, std::to_string(count)), false);
  const std::set<std::string> waiting = outbox.waiting_uploads();
  EXPECT_EQ(waiting.size(), Outbox::kMostUploads);
  EXPECT_TRUE(waiting.contains("rare") && waiting.contains("1099") && !waiting.contains("0"));
}

TEST(Outbox, WhatWasToldAndWhatWaitsOutlastARestart) {
  Outbox first = outbox_for(kChat, {"1-old"});
  first.mark_sorted("a");
  first.add(parcel(kChat, "a"), true);
  Outbox second;
  second.restore(first.save());
  second.set_destinations({kChat}, {"1-mail"});
  EXPECT_THAT(second.reconcile({"a", "b"}), ElementsAre("b"));
  for (const char* service : {"shop", "old", "mail"})
    second.add(parcel(kChat, service, service), true);
  EXPECT_THAT(deliver_all(second, kChat), ElementsAre("a", "mail"));
}

TEST(Outbox, AnUploadEndsWithItsSnapshot) {
  Outbox outbox = outbox_for(Outbox::kUpload);
  outbox.add(parcel(Outbox::kUpload, "a"), false);
  outbox.reconcile({});
  v1::Status status;
  outbox.describe(status);
  EXPECT_THAT(outbox.waiting_uploads(), IsEmpty());
  EXPECT_EQ(status.destinations(0).dropped(), 1U);
}

TEST(Eviction, WhatWaitsToBeUploadedGoesLast) {
  std::vector<Tenant> snapshots(5, {.service = 1, .bytes = 10});
  snapshots[1].waiting = true;
  EXPECT_THAT(eviction_order(snapshots, 0), ElementsAre(2, 3, 0, 4, 1));
  EXPECT_THAT(eviction_order(snapshots, 1), ElementsAre(2, 3, 4, 1));
  EXPECT_THAT(over_share(snapshots, 1, 10, 30), ElementsAre(2));
}

v1::Snapshot snapshot_of(const std::string& id, const std::string& exe) {
  v1::Snapshot snapshot;
  snapshot.set_id(id);
  snapshot.mutable_time()->set_seconds(1);
  snapshot.mutable_host()->set_boot_id("0a1b2c3d-0000");
  snapshot.mutable_trigger()->set_exe(exe);
  snapshot.mutable_trigger()->add_command_line("--password");
  return snapshot;
}

TEST(Keys, TheNewestComesFirstAndAnyPrefixOfAnIdFindsIt) {
  const std::string id = "20270101-000000-9f0a1b";
  const std::string key = bucket::index_key(snapshot_of(id, "/bin/shop"), 1024);
  EXPECT_LT(key, bucket::index_key(snapshot_of("20261231-235959-000000", "/bin/shop"), 1024));
  for (std::size_t length = 1; length <= id.size(); ++length)
    EXPECT_TRUE(key.starts_with(bucket::index_start(id.substr(0, length))));
  const auto listed = bucket::parse_index_key(key);
  EXPECT_EQ(listed->fleet_id, id + "-0a1b2c3d");
  EXPECT_EQ(listed->facts.id(), id);
  EXPECT_EQ(listed->facts.trigger().exe(), "/bin/shop");
  EXPECT_THAT(listed->facts.trigger().command_line(), IsEmpty());
}

TEST(Keys, StayWithinTheLimitsOfS3AndOfFiles) {
  for (std::size_t length = 0; length < 1200; length += 7) {
    const std::string key = bucket::index_key(
        snapshot_of("20270101-000000-9f0a1b", "/" + std::string(length, '\n')), 824);
    EXPECT_LE(key.size(), 824U);
    for (const std::string_view piece : split(key, '/')) EXPECT_LE(piece.size(), 255U);
    const auto listed = bucket::parse_index_key(key);
    EXPECT_EQ(listed->facts.trigger().exe().size(), listed->whole ? length + 1 : 0);
    EXPECT_TRUE(length > 500 || listed->whole);
  }
  for (const char* key :
       {"index/", "index/notes.txt", "index/79729898-999999-9f0a1b-0a1b2c3d~!", "other"})
    EXPECT_FALSE(bucket::parse_index_key(key)) << key;
}

TEST(BucketAddress, IsAmazonsUnlessThereIsAnEndpoint) {
  EXPECT_EQ(BucketAddress::parse("s3://crashes")->root,
            "https://crashes.s3.us-east-1.amazonaws.com/");
  EXPECT_EQ(BucketAddress::parse("s3://a.b", "", "eu-west-1")->root,
            "https://s3.eu-west-1.amazonaws.com/a.b/");
  const auto own = BucketAddress::parse("s3://crashes//a/b/", "http://store:9000/");
  EXPECT_EQ(own->root + own->prefix, "http://store:9000/crashes/a/b/");
  for (const char* url : {"crashes", "s3://", "s3://a b", "s3://a/../b", "https://store/crashes"})
    EXPECT_FALSE(BucketAddress::parse(url)) << url;
}

TEST(Account, ReadsLongTokensAndQuotesNoSecret) {
  const std::string token(3000, 'T');
  const auto account = Account::parse(
      "# mine\r\n[other]\r\naws_access_key_id=x\r\n[default]\r\naws_access_key_id = id\r\n"
      "aws_secret_access_key=a/b+c=\r\naws_session_token = " +
      token + "\r\n");
  EXPECT_EQ(std::tuple(account->key_id, account->secret, account->session_token),
            std::tuple("id", "a/b+c=", token));
  EXPECT_THAT(
      Account::parse("[default]\nhunter2\n").error().describe(),
      testing::AllOf(testing::HasSubstr("line 2"), testing::Not(testing::HasSubstr("hunter2"))));
}

Subject in_pod(const std::string& name) {
  Subject subject;
  subject.exe = "/app";
  subject.cgroup = "/kubepods/pod0f1e2d3c-0000-4000-8000-000000000000/" + std::string(64, 'a');
  subject.pod = {name, "shop", "web", "docker.io/library/nginx:1.27"};
  return subject;
}

TEST(Pods, AWorkloadOutlastsItsPods) {
  const std::string long_name(50, 'a');
  for (const auto& [pod, workload] :
       std::map<std::string, std::string>{{"cart-7d9f8b6c54-x9k2l", "cart"},
                                          {"log-agent-b2ndf", "log-agent"},
                                          {"backup-29473920-7zq4m", "backup"},
                                          {"db-0", "db-0"},
                                          {"nginx-proxy", "nginx-proxy"},
                                          {"db-x9k2l", "db"},
                                          {"mq-db-x9k2l", "mq-db"},
                                          {long_name + "-7d9f8b6x9k2l", long_name},
                                          {"x9k2l", "x9k2l"}})
    EXPECT_EQ(in_pod(pod).pod.workload(), workload);
  EXPECT_EQ(service_of(in_pod("cart-7d9f8b6c54-x9k2l")).name, "pod shop/cart/web: /app");
}

TEST(Pods, AreMatchedByTheirNamesAndExcludedWhileThoseAreUnknown) {
  const Subject subject = in_pod("cart-7d9f8b6c54-x9k2l");
  for (const char* term : {"pod=cart", "pod=cart-*", "namespace=shop", "container=web",
                           "image=nginx", "image=nginx:1.27", "image=docker.io/*"})
    EXPECT_TRUE(Matcher::parse({term})->matches(subject)) << term;
  for (const char* term :
       {"pod=car", "namespace=vault", "container=cart", "image=ginx", "image=nginx:1"})
    EXPECT_FALSE(Matcher::parse({term})->may_match_any(subject)) << term;
  Subject unknown = subject;
  unknown.pod = {};
  EXPECT_TRUE(Matcher::parse({"namespace=vault"})->may_match_any(unknown));
  EXPECT_FALSE(Matcher::parse({"namespace=vault"})->may_match_any({}));
  for (const char* term : {"pod=shop/cart", "namespace=Shop", "host=web1"})
    EXPECT_FALSE(Matcher::parse({term})) << term;
}

}  // namespace
}  // namespace itrace
