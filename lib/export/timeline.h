// Lays a recording out as slices on tracks, for the formats that trace viewers read.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "lib/export/export.h"

namespace itrace::decode {

// Both are counted from 1.
using TrackId = std::uint32_t;
using NameId = std::uint32_t;

struct Track {
  enum class Kind : std::uint8_t {
    kThread,      // Its calls; or its sampled stacks, in a recording without a trace.
    kSamples,     // Its sampled stacks, in a recording with one.
    kScheduling,  // Whether it runs or waits.
    kCpu,
    kRecording,  // The trigger and the losses.
    kCallees,    // The frames that are too deep for the parent.
    kCallers,    // The outermost frames, if they are found when the parent is full.
  };

  Kind kind = Kind::kRecording;
  const Thread* thread = nullptr;  // For the first three kinds.
  TrackId parent = 0;              // For those that belong to a thread, other than its own.
  std::int32_t cpu = -1;
  std::size_t part = 0;  // Counts the parent's tracks of callees, and those of callers, from 1.
};

// A frame that is older than the trace begins a nanosecond before the one it called, so slices
// can start this long before the recording.
inline constexpr Time kTimelineLead = 2'000'000;

// Tracks and names are declared before use. All text is printable. The slices of a track nest,
// but are not told in order of time.
class TimelineWriter {
 public:
  virtual ~TimelineWriter() = default;

  // A track that it does not want is never declared.
  virtual bool wants(Track::Kind /*kind*/) const { return true; }
  // How deep the slices of one track can nest.
  virtual std::size_t depth_limit() const { return SIZE_MAX; }
  virtual void declare(TrackId id, const Track& track) = 0;
  virtual void declare(NameId id, const std::string& name) = 0;
  virtual void begin(TrackId /*track*/, Time /*time*/, NameId /*name*/) {}
  virtual void end(TrackId track, Time start, Time time, NameId name) = 0;
  virtual void instant(TrackId track, Time time, std::string_view name,
                       std::string_view detail) = 0;
  // From the thread that ended a wait to the one that waited.
  virtual void arrow(TrackId /*from*/, Time /*start*/, TrackId /*to*/, Time /*end*/) {}
  // `stack` is outermost first.
  virtual void sample(const Sample& /*sample*/, Time /*time*/, std::span<const NameId> /*stack*/) {}
};

// What is added to the recording's times, so that none is negative. Zero on a real clock.
Time timeline_shift(const Recording& recording);

// "nginx", or "[4242]" if it has no name.
std::string label_of(const Thread& thread);
std::string label_of(const Process& process);

void write_timeline(const ExportJob& job, TimelineWriter& writer, const Output& output);

}  // namespace itrace::decode
