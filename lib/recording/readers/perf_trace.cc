#include "lib/recording/readers/perf_trace.h"

#include <bit>
#include <cstring>

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/recording/packet_scanner.h"
#include "lib/snapshot/kinds.h"

namespace itrace::decode {
namespace {

void read_cpuid(std::string_view cpuid, TraceSetup& setup) {
  const auto parts = split(cpuid, ',');
  if (parts.size() < 4 || parts[0] != "GenuineIntel") return;
  setup.intel = true;
  setup.family = parse_number<std::uint16_t>(parts[1]).value_or(0);
  setup.model = parse_number<std::uint8_t>(parts[2]).value_or(0);
  setup.stepping = parse_number<std::uint8_t>(parts[3]).value_or(0);
}

// Two snapshots of one ring may overlap. If they do, `earlier` is cut at its last PSB and `later`
// starts at the same one.
bool splice(Bytes& earlier, Bytes& later) {
  std::optional<SyncPoint> last;
  for (auto point = find_sync_point(earlier, 0); point;
       point = find_sync_point(earlier, point->offset + point->size)) {
    last = point;
  }
  if (!last || later.empty()) return false;
  // perf pads each buffer with up to 7 zeros.
  Bytes tail = earlier.subspan(last->offset);
  for (int i = 0; i < 7 && tail.back() == 0; ++i) tail = tail.first(tail.size() - 1);
  const void* found = ::memmem(later.data(), later.size(), tail.data(), tail.size());
  if (found == nullptr) return false;
  earlier = earlier.first(last->offset);
  later = {static_cast<const std::uint8_t*>(found), later.data() + later.size()};
  return true;
}

}  // namespace

void PerfTraceReader::add(const PerfRecord& record) {
  if (record.type == kRecordAuxtraceInfo) info_ = record.body;
  if (record.type == kRecordTimeConv) time_conversion_ = record.body;
  if (record.type != kRecordAuxtrace || record.payload.empty()) return;

  if (record.body.size() + sizeof(perf_event_header) < sizeof(AuxtraceRecord)) return;
  const auto head = load<AuxtraceRecord>({record.header(), sizeof(AuxtraceRecord)}, 0);
  const Queue queue = head.cpu < kMaxCpus ? Queue{head.cpu, -1} : Queue{-1, head.tid};
  queues_[queue].push_back({record.payload, head.offset, head.reference});
}

void PerfTraceReader::truncated(std::int32_t cpu, std::int32_t tid, std::uint64_t offset) {
  truncations_.insert({{cpu, -1}, offset});
  truncations_.insert({{-1, tid}, offset});
}

std::uint64_t PerfTraceReader::info(std::size_t word) const {
  return load<std::uint64_t>(info_, (word + 1) * sizeof(std::uint64_t));
}

TraceSetup PerfTraceReader::setup(const PerfFile& file) const {
  TraceSetup setup;
  read_cpuid(FieldReader{file.features[kFeatureCpuid]}.string(), setup);
  for (const PerfFile::Event& event : file.events) {
    const std::uint64_t mask = info(kPtMtcPeriodMask);
    if (event.attr.type != info(kPtPmuType)) continue;
    setup.keeps_time = (event.attr.config & (info(kPtMtcMask) | info(kPtCycleMask))) != 0;
    if (mask != 0) setup.mtc_period = (event.attr.config & mask) >> std::countr_zero(mask) & 15;
  }
  setup.nominal_ratio = static_cast<std::uint8_t>(info(kPtNominalRatio));
  setup.tsc_ratio_numerator = static_cast<std::uint32_t>(info(kPtRatioNumerator));
  setup.tsc_ratio_denominator = static_cast<std::uint32_t>(info(kPtRatioDenominator));

  // The shift, multiplier and zero follow one another in both records.
  const Bytes clock = info(kPtHasTimeZero) != 0 ? info_.subspan((kPtTimeShift + 1) * sizeof(Time))
                                                : time_conversion_;
  const auto words = load<std::array<std::uint64_t, 3>>(clock, 0);
  if (words[0] < 64 && words[1] != 0) {
    setup.converts_time = true;
    setup.time_shift = static_cast<std::uint16_t>(words[0]);
    setup.time_mult = static_cast<std::uint32_t>(words[1]);
    setup.time_zero = words[2];
  }
  return setup;
}

TraceStream PerfTraceReader::join(const Queue& queue, const std::vector<Buffer>& buffers) const {
  TraceStream stream;
  stream.cpu = queue.first;
  stream.tid = queue.second;
  const Buffer* previous = nullptr;
  for (const Buffer& buffer : buffers) {
    TraceStream::Piece piece{buffer.bytes, buffer.reference, false};
    if (previous != nullptr && info(kPtSnapshotMode) != 0) {
      piece.continues = splice(stream.pieces.back().bytes, piece.bytes);
    } else if (previous != nullptr) {
      // The padding must go, since a packet may straddle two buffers.
      const std::uint64_t size = buffer.offset - previous->offset;
      if (previous->bytes.size() >= size && previous->bytes.size() - size < 8) {
        stream.pieces.back().bytes = previous->bytes.first(size);
        piece.continues = !truncations_.contains({queue, buffer.offset});
      }
    }
    stream.pieces.push_back(piece);
    previous = &buffer;
  }
  return stream;
}

void PerfTraceReader::finish(const PerfFile& file, RecordingBuilder& builder) {
  if (queues_.empty()) return;
  Recording& recording = builder.recording();
  if (info_.empty()) {
    builder.damaged("Nothing says how its trace was recorded, so that is left out.");
    return;
  }
  if (load<std::uint32_t>(info_, 0) != kIntelPt) {
    recording.losses.push_back({.source = "pt",
                                .reason = std::string{name_of(LossReason::kUnavailable)},
                                .detail = "Its hardware trace is not Intel PT, and is left out."});
    return;
  }
  recording.trace_setup = setup(file);
  for (const auto& [queue, buffers] : queues_) recording.traces.push_back(join(queue, buffers));
}

}  // namespace itrace::decode
