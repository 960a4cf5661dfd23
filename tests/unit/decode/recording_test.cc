#include "lib/recording/recording.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>
#include <map>

#include "lib/base/scratch.h"
#include "lib/perf/file_reader.h"
#include "lib/recording/packet_scanner.h"
#include "lib/recording/readers/source.h"

namespace itrace::decode {
namespace {

TEST(AddressSpace, EveryVersionIsLikeAnArrayOfItsOwn) {
  constexpr std::uint64_t kSize = 64;
  EXPECT_TRUE(rc::check([] {
    AddressSpace::Arena arena;
    // The file offset of each address, or zero.
    std::vector<std::pair<AddressSpace, std::vector<std::uint64_t>>> versions(1);
    versions[0].second.resize(kSize);
    for (int count = *rc::gen::inRange(0, 40); count > 0; --count) {
      const auto start = *rc::gen::resize(100, rc::gen::inRange<std::uint64_t>(0, kSize));
      const auto end = *rc::gen::inRange(start, kSize + 1);
      const Segment segment{start, end, 1000 * versions.size(), nullptr, false};
      auto [space, offsets] = versions.back();
      for (auto address = start; address < end; ++address) {
        offsets[address] = segment.offset_of(address);
      }
      versions.emplace_back(space.with(segment, arena), offsets);
    }
    for (const auto& version : versions) {
      std::vector<std::uint64_t> found(kSize);
      for (std::uint64_t address = 0; address < kSize; ++address) {
        const Segment* segment = version.first.find(address);
        found[address] = segment != nullptr ? segment->offset_of(address) : 0;
      }
      RC_ASSERT(found == version.second);
    }
  }));
}

TEST(AddressSpace, MappingsInOrderCostLogarithmicMemory) {
  AddressSpace::Arena arena;
  AddressSpace space;
  for (std::uint64_t page = 0; page < 10000; ++page) {
    space = space.with({page * 4096, page * 4096 + 4096, 0, nullptr, false}, arena);
  }
  EXPECT_EQ(space.segments().size(), 10000);
  EXPECT_LT(arena.nodes.size(), 10000 * 30);
}

TEST(Tsc, TakesItsTopByteFromTheNearestLap) {
  constexpr std::uint64_t kLap = std::uint64_t{1} << 56;
  EXPECT_EQ(whole_tsc(5, 3 * kLap + 9), 3 * kLap + 5);
  EXPECT_EQ(whole_tsc(kLap - 5, 3 * kLap + 9), 3 * kLap - 5);
  EXPECT_EQ(whole_tsc(5, 3 * kLap - 9), 3 * kLap + 5);
  EXPECT_EQ(whole_tsc(kLap - 5, 0), kLap - 5);
}

// Empty if the recording is not there.
std::string real_trace(const std::string& name) {
  for (const char* folder :
       {static_cast<const char*>(::secure_getenv("ITRACE_REAL_TRACES")), "../shared/real-traces"}) {
    const std::string path = folder != nullptr ? std::string(folder) + "/" + name : "";
    if (::access(path.c_str(), R_OK) == 0) return path;
  }
  return {};
}

std::map<pt_packet_type, int> count_packets(const Recording& recording) {
  std::map<pt_packet_type, int> counts;
  for (const TraceStream& stream : recording.traces) {
    std::vector<std::uint8_t> bytes;
    for (const auto& piece : stream.pieces) {
      bytes.insert(bytes.end(), piece.bytes.begin(), piece.bytes.end());
    }
    const pt_config config = make_pt_config(recording.trace_setup, bytes);
    pt_packet_decoder* decoder = pt_pkt_alloc_decoder(&config);
    pt_packet packet{};
    int status = pt_pkt_sync_forward(decoder);
    while (status >= 0 && (status = pt_pkt_next(decoder, &packet, sizeof(packet))) >= 0) {
      ++counts[packet.type == ppt_tnt_64 ? ppt_tnt_8 : packet.type];
    }
    EXPECT_EQ(status, -pte_eos);
    pt_pkt_free_decoder(decoder);
  }
  return counts;
}

int count_switches(const std::string& path) {
  const Mapping file = map_regular_file(path).value();
  int count = 0;
  const PerfFile perf = PerfFile::parse(file.bytes()).value();
  const std::string damage = for_each_record(perf.records.at(0), [&](const PerfRecord& record) {
    if (record.type == PERF_RECORD_SWITCH || record.type == PERF_RECORD_SWITCH_CPU_WIDE) ++count;
    return true;
  });
  EXPECT_EQ(damage, "");
  return count;
}

TEST(RealTrace, SkylakePerCpu) {
  const std::string path = real_trace("quipper/perf.data.intel_pt-4.14");
  if (path.empty()) GTEST_SKIP() << "quipper's recordings are not in ITRACE_REAL_TRACES";
  const auto recording = open_recording(path).value();
  auto packets = count_packets(*recording);
  EXPECT_EQ(recording->traces.size(), 2);
  EXPECT_EQ(packets[ppt_psb], 10);
  EXPECT_EQ(packets[ppt_tnt_8], 69516);
  EXPECT_EQ(packets[ppt_tip], 12039);
  EXPECT_EQ(packets[ppt_mtc], 2802);
  EXPECT_EQ(count_switches(path), 152);
  EXPECT_EQ(recording->samples.size(), 15);
  EXPECT_EQ(recording->trace_setup.mtc_period, 3);
  EXPECT_TRUE(recording->trace_setup.intel);
  // The trace's clock must agree with the kernel's.
  for (const TraceStream& stream : recording->traces) {
    EXPECT_GT(stream.start, recording->runs.front().start);
    EXPECT_LT(stream.end, recording->runs.back().start);
  }
}

TEST(RealTrace, SkylakePiped) {
  const std::string path = real_trace("quipper/perf.data.piped.intel_pt-4.14");
  if (path.empty()) GTEST_SKIP() << "quipper's recordings are not in ITRACE_REAL_TRACES";
  EXPECT_EQ(count_packets(*open_recording(path).value())[ppt_psb], 10);
  EXPECT_EQ(count_switches(path), 552);
}

}  // namespace
}  // namespace itrace::decode
