// What perf.data has besides the kernel's records, for its writer and its reader alike.
#pragma once

#include <span>

#include "lib/perf/record.h"

namespace itrace {

// The records that perf itself adds, after the kernel's.
enum PerfToolRecord : std::uint8_t {
  kRecordAttr = 64,
  kRecordTracingData = 66,
  kRecordBuildId = 67,
  kRecordAuxtraceInfo = 70,
  kRecordAuxtrace = 71,
  kRecordEventUpdate = 78,
  kRecordTimeConv = 79,
  kRecordFeature = 80,
  kRecordCompressed = 81,
  kRecordCompressed2 = 83,
};

enum PerfFeature : std::uint8_t {
  kFeatureBuildId = 2,
  kFeatureHostname = 3,
  kFeatureOsRelease = 4,
  kFeatureArch = 6,
  kFeatureCpuCount = 7,
  kFeatureCpuid = 9,
  kFeatureEventDesc = 12,
  kFeatureAuxtraceIndex = 18,
  kFeatureClockData = 29,
  kFeatureCount = 32,
};

struct Section {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

// Three more words of features follow, in all but the oldest files.
struct FileHeader {
  std::uint64_t magic = 0x32454c4946524550;  // "PERFILE2"
  std::uint64_t size = 0;
  std::uint64_t attr_size = 0;
  Section attrs;
  Section data;
  Section event_types;
  std::uint64_t features = 0;
};

// In the `misc` of a build id's record: its length is given.
inline constexpr std::uint16_t kBuildIdHasSize = 1 << 15;

// The trace follows, and is not counted in the header's size.
struct AuxtraceRecord {
  perf_event_header header{kRecordAuxtrace, 0, sizeof(AuxtraceRecord)};
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
  std::uint64_t reference = 0;  // A TSC after the stop. With zero, perf silently decodes nothing.
  std::uint32_t queue = 0;
  std::int32_t tid = -1;
  std::uint32_t cpu = 0;
  std::uint32_t reserved = 0;
};

// An AUXTRACE_INFO record has the kind of trace, and then words whose meaning depends on that.
inline constexpr std::uint32_t kIntelPt = 1;
enum PtInfoWord : std::uint8_t {
  kPtPmuType = 0,
  kPtTimeShift = 1,
  kPtTimeMultiplier = 2,
  kPtTimeZero = 3,
  kPtHasTimeZero = 4,
  kPtSnapshotMode = 8,
  kPtMtcMask = 10,
  kPtMtcPeriodMask = 11,
  kPtRatioNumerator = 12,
  kPtRatioDenominator = 13,
  kPtCycleMask = 14,
  kPtNominalRatio = 15,
};

inline TimeConversion time_conversion_of(std::span<const std::uint64_t> pt_info) {
  if (pt_info.size() <= kPtHasTimeZero) return {};
  return {pt_info[kPtTimeShift], pt_info[kPtTimeMultiplier], pt_info[kPtTimeZero],
          pt_info[kPtHasTimeZero] != 0};
}

}  // namespace itrace
