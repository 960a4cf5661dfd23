// Ring arithmetic, ring sizes, the PT configuration, and adoption on the running kernel.

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <bit>

#include "daemon/rings/layout.h"
#include "daemon/rings/rota.h"
#include "daemon/tables/tables.h"
#include "lib/perf/ring.h"
#include "tests/unit/daemon/fake_pmu.h"

namespace itrace {
namespace {

// The same cases on every run.
template <typename Property>
void check(Property property) {
  rc::detail::TestParams params;
  params.seed = 20260101;
  params.maxSuccess = 300;
  rc::detail::TestListenerAdapter listener;
  const auto result =
      rc::detail::checkProperty(rc::detail::toProperty(property), {}, params, listener, {});
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << report.str();
}

std::size_t any(std::size_t low, std::size_t end) {
  return *rc::gen::resize(100, rc::gen::inRange(low, end));
}

perf_event_attr stack_attr() {
  perf_event_attr attr = base_attr(PERF_TYPE_SOFTWARE, 0);
  attr.sample_type |= PERF_SAMPLE_STACK_USER;
  return attr;
}

// A sample whose stack copy has `used` bytes of 'u', and then stale ones.
std::string sample(std::uint64_t time, std::uint64_t room, std::uint64_t used) {
  SampleHead head{};
  head.header = {PERF_RECORD_SAMPLE, 0, static_cast<std::uint16_t>(sizeof head + 16 + room)};
  head.time = time;
  std::string record{text_of(object_bytes(head))};
  record.append(text_of(object_bytes(room))).append(used, 'u').append(room - used, 'S');
  return record.append(text_of(object_bytes(used)));
}

// Writes as the kernel does.
struct BackwardRing {
  void write(const std::string& record) {
    head -= record.size();
    for (std::size_t i = 0; i < record.size(); ++i) bytes[(head + i) % bytes.size()] = record[i];
  }

  std::string bytes;
  std::uint64_t head = 0;
};

TEST(Ring, ABackwardCopyHasTheNewestWholeRecordsAndNoStaleBytes) {
  check([] {
    BackwardRing ring{std::string(kPageSize << any(2, 5), '\0')};
    std::vector<std::pair<std::size_t, std::size_t>> written;  // Size and used stack.
    for (std::size_t time = 0, count = any(0, 30); time < count; ++time) {
      const std::size_t room = 8 * any(1, 1100);  // Up to two pages.
      const std::size_t used = any(0, room + 1);
      ring.write(sample(time, room, used));
      written.emplace_back(sample(time, room, used).size(), used);
    }
    // The kernel goes on writing, over the oldest records, while we copy.
    const std::uint64_t head = ring.head;
    for (std::size_t more = any(0, 3); more > 0; --more)
      ring.write(sample(999, 8 * any(1, 300), 0));

    std::size_t first = written.size();
    for (std::size_t used = head - ring.head;
         first > 0 && used + written[first - 1].first <= ring.bytes.size();) {
      used += written[--first].first;
    }
    std::vector<std::uint8_t> out(ring.bytes.size(), 'S');
    const BackwardCopy copy = copy_backward(bytes_of(ring.bytes), head, stack_attr(),
                                            PERF_RECORD_SAMPLE, out, [&] { return ring.head; });
    RC_ASSERT(first == 0 || copy.wrapped);
    for_each_record(copy.records, [&](Bytes record) {
      RC_ASSERT(origin_of(record).time == first);
      const SampleParts parts = parse_sample(stack_attr(), record).value();
      RC_ASSERT(std::string{text_of(parts.stack)} == std::string(written.at(first++).second, 'u'));
      const Bytes copied = record.subspan(parts.stack_field + 8, round_up(parts.stack.size(), 8));
      RC_ASSERT(text_of(copied).find('S') == std::string_view::npos);
    });
    RC_ASSERT(first == written.size());
  });
}

TEST(Ring, SamplesSurviveTheWordThatAnExitingTaskWritesTooMany) {
  check([] {
    BackwardRing ring{std::string(16 * kPageSize, '\0')};
    const std::size_t count = any(1, 20);
    for (std::size_t time = 0; time < count; ++time) {
      if (time == 0 || any(0, 3) != 0) {
        ring.write(sample(time, 8 * any(1, 300), 8));
        continue;
      }
      std::string record = sample(time, 0, 0);
      const auto reserved = static_cast<std::uint16_t>(record.size() - 8);
      std::memcpy(&record[offsetof(perf_event_header, size)], &reserved, sizeof reserved);
      ring.head += 8;
      ring.write(record);
    }
    std::vector<std::uint8_t> out(ring.bytes.size());
    const BackwardCopy copy = copy_backward(bytes_of(ring.bytes), ring.head, stack_attr(),
                                            PERF_RECORD_SAMPLE, out, [&] { return ring.head; });
    std::size_t next = 0;
    for_each_record(copy.records,
                    [&](Bytes record) { RC_ASSERT(origin_of(record).time == next++); });
    RC_ASSERT(next == count);
    RC_ASSERT(!copy.wrapped);
  });
}

TEST(Ring, SamplesOfOddSizesHideNoOthers) {
  check([] {
    BackwardRing ring{std::string(kPageSize, '\0')};
    const std::size_t count = any(10, 200);
    for (std::size_t time = 0; time < count; ++time) ring.write(sample(time, any(1, 100), 1));
    std::vector<std::uint8_t> out(ring.bytes.size());
    const BackwardCopy copy = copy_backward(bytes_of(ring.bytes), ring.head, stack_attr(),
                                            PERF_RECORD_SAMPLE, out, [&] { return ring.head; });
    std::vector<std::uint64_t> times;
    for_each_record(copy.records, [&](Bytes record) {
      RC_ASSERT(record.size() % 8 == 0U);
      times.push_back(origin_of(record).time);
    });
    RC_ASSERT(times.size() >= 10U);
    RC_ASSERT(times.back() == count - 1 && times.front() == count - times.size());
  });
}

TEST(Ring, AForwardReadGivesTheBytesBetweenTailAndHead) {
  check([] {
    std::string ring(std::size_t{8} << any(0, 8), '\0');
    const std::uint64_t tail = *rc::gen::arbitrary<std::uint64_t>();
    std::string expected;
    for (std::size_t i = 0, size = any(0, ring.size() + 1); i < size; ++i) {
      expected += ring[(tail + i) % ring.size()] = static_cast<char>(i % 251);
    }
    std::string read;
    read_forward(bytes_of(ring), tail, tail + expected.size(), read);
    RC_ASSERT(read == expected);
  });
}

TEST(Ring, AnAuxCopyIsTheNewestBytesOldestFirst) {
  check([] {
    std::string ring(kPageSize << any(0, 3), '\0');
    std::string trace;
    for (std::size_t i = 0, size = any(0, 3 * ring.size()); i < size; ++i) {
      trace += ring[i % ring.size()] = static_cast<char>(1 + i % 251);
    }
    std::vector<std::uint8_t> out(ring.size());
    const Bytes copy = copy_aux(bytes_of(ring), trace.size() % ring.size(), out);
    RC_ASSERT(std::string{text_of(copy)} ==
              trace.substr(trace.size() - std::min(trace.size(), ring.size())));
  });
}

TEST(PtPmu, TheConfigHasTheTimingThatTheCpuOffers) {
  const auto skylake =
      pmu_with({{"mtc", "1"}, {"mtc_periods", "249"}, {"psb_cyc", "1"}, {"psb_periods", "3f"}});
  EXPECT_EQ(skylake->attr(false).config, 0x300e601U);  // What perf chooses.
  EXPECT_EQ(skylake->attr(true).config, 0x300e603U);
  EXPECT_EQ(skylake->auxtrace_info({1, 2, 3, true}),
            (std::vector<std::uint64_t>{8, 1, 2, 3, 1, 0x400, 0x800, 3, 1, 1, 0x200, 0x3c000, 300,
                                        2, 2, 0, 0, 0}));
  EXPECT_EQ(pmu_with({})->attr(true).config, 0x2401U);  // Broadwell has only the TSC.
  EXPECT_EQ(pmu_with({{"mtc", "1"}, {"mtc_periods", "240"}})->attr(false).config,
            0x2601U | 6 << 14);
  EXPECT_FALSE(PtPmu::discover("/nonexistent"));
}

Result<Layout> default_layout(bool handled, const Abilities& abilities, const Cpus& cpus,
                              std::uint64_t memory) {
  Config config;
  config.sources = default_source_configs();
  return make_layout(ring_kinds(), {config, handled, abilities, cpus}, memory);
}

TEST(Layout, RingsAndOneCopyFitTheLimitOnOneTo512Cpus) {
  const Abilities abilities{pmu_with({}), {Tracepoint{1, {}}, Tracepoint{2, {}}, {}}, false};
  for (int count = 1; count <= 512; ++count) {
    const Cpus cpus = many_cpus(count);
    for (const std::uint64_t memory : {16 * kGiB, 64 * kGiB, 2048 * kGiB}) {
      const auto layout = default_layout(true, abilities, cpus, memory);
      ASSERT_TRUE(layout) << count << " CPUs: " << layout.error().describe();
      std::uint64_t total = 0;
      bool shrunk = false;
      for (const auto& [kind, part] : layout->parts) {
        shrunk |= !part.note.empty();
        for (const EventSpec& event : part.spec) {
          if (event.data_bytes == 0) continue;
          ASSERT_TRUE(std::has_single_bit(event.data_bytes) && std::popcount(event.aux_bytes) <= 1);
          ASSERT_LE(4 * event.attr.sample_stack_user, event.data_bytes);
          const bool copied = event.role != EventRole::kDoorbell && event.attr.write_backward;
          total += part.cpus.size() *
                   (kPageSize + event.data_bytes * (copied ? 2 : 1) + 2 * event.aux_bytes);
        }
      }
      ASSERT_LE(total, memory / 50) << count << " CPUs";
      ASSERT_TRUE(!shrunk || total > memory / 100) << count << " CPUs were given less than half";
    }
  }
  EXPECT_EQ(default_layout(false, abilities, many_cpus(512), kGiB).error().code, ENOMEM);
}

std::uint64_t ring_bytes(const Layout& layout, GroupKind kind) {
  std::uint64_t largest = 0;
  for (const EventSpec& event : layout.parts.at(kind).spec)
    largest = std::max({largest, event.data_bytes, event.aux_bytes});
  return largest;
}

TEST(Layout, OfflineCpusTakeNoMemoryAndHistoryShrinksLast) {
  const Abilities abilities{pmu_with({}), {Tracepoint{1, {}}, Tracepoint{2, {}}, {}}, false};
  Cpus cpus = many_cpus(256);
  cpus.online.resize(4);
  const Layout roomy = *default_layout(false, abilities, cpus, 16 * kGiB);
  const Layout tight = *default_layout(false, abilities, cpus, 6 * kGiB);
  for (const Layout* layout : {&roomy, &tight}) {
    EXPECT_EQ(ring_bytes(*layout, GroupKind::kPt), 4 * kMiB);
    EXPECT_EQ(ring_bytes(*layout, GroupKind::kSampling), 8 * kMiB);
  }
  EXPECT_LT(ring_bytes(tight, GroupKind::kSideband), ring_bytes(roomy, GroupKind::kSideband));
}

TEST(Layout, IsolatedCpusAreLeftAloneButForTheSideband) {
  const Abilities abilities{pmu_with({}), {fail(ENOENT, "none"), fail(ENOENT, "none"), {}}, false};
  auto layout = default_layout(false, abilities, {{0, 1, 2}, {0, 1}, {1}}, 64 * kGiB);
  EXPECT_EQ(layout->parts[GroupKind::kSampling].cpus, (std::vector{0, 2}));
  EXPECT_EQ(layout->parts[GroupKind::kSideband].cpus, (std::vector{0, 1, 2}));
}

TEST(PerfEvent, AdoptionFindsTheSizeOfALiveRingAndKnowsAFreedOne) {
  EventSpec spec{.attr = base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY), .filter = {}};
  spec.attr.write_backward = 1;
  const EventSpec without_size = spec;
  for (spec.data_bytes = kPageSize; spec.data_bytes <= 64 * kMiB; spec.data_bytes *= 2) {
    auto first = PerfEvent::open(spec, -1);
    if (!first) GTEST_SKIP() << first.error().describe();
    UniqueFd last_copy{::dup(first->fd())};
    {
      const auto adopted = PerfEvent::adopt(UniqueFd{::dup(first->fd())}, without_size, true);
      ASSERT_TRUE(adopted) << adopted.error().describe();
      EXPECT_EQ(adopted->spec(), spec);
    }
    first = fail(0, "unmapped");
    EXPECT_EQ(PerfEvent::adopt(std::move(last_copy), without_size, true).error().code, ESTALE);
  }
}

TEST(Rota, ASmallMachineIsSeenWholeAtEachTurnButForItsIsolatedCpus) {
  Cpus cpus = many_cpus(4);
  cpus.isolated = {2};
  Rota rota;
  EXPECT_EQ(rota.take_turn(cpus, true, 10), cpus.online);
  EXPECT_EQ(rota.take_turn(cpus, false, 20), (std::vector{0, 1, 3}));
  EXPECT_EQ(rota.all_seen_since(), 20U);
}

TEST(Rota, ALargeMachineIsSeenInTurns) {
  const Cpus cpus = many_cpus(256);
  Rota rota;
  rota.take_turn(cpus, true, 1);
  std::vector<int> seen;
  for (std::uint64_t now = 2; seen.size() < 256; ++now) {
    EXPECT_EQ(rota.all_seen_since(), 1U);
    const std::vector<int> turn = rota.take_turn(cpus, false, now);
    ASSERT_EQ(turn.size(), Rota::kCpusPerTurn);
    seen.insert(seen.end(), turn.begin(), turn.end());
  }
  EXPECT_EQ(seen, cpus.online);
  EXPECT_EQ(rota.all_seen_since(), 2U);
  // One that has gone offline is no longer waited for.
  rota.take_turn(many_cpus(2), false, 100);
  EXPECT_EQ(rota.all_seen_since(), 100U);
}

}  // namespace
}  // namespace itrace
