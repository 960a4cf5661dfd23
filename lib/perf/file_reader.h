// The container of perf.data: its events, its header sections and the framing of its records.
#pragma once

#include <linux/perf_event.h>

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/base/error.h"
#include "lib/base/mapping.h"
#include "lib/perf/format.h"

namespace itrace::decode {

struct PerfRecord {
  std::uint32_t type = 0;
  std::uint16_t misc = 0;
  Bytes body;     // After the header.
  Bytes payload;  // What follows an AUXTRACE record.

  // The record that starts at `header`, which for_each_record() has checked.
  static PerfRecord at(const std::uint8_t* header);
  const std::uint8_t* header() const { return body.data() - sizeof(perf_event_header); }
};

// Calls `visit` for each whole record until it returns false. Returns what is wrong with the
// framing, or nothing.
std::string for_each_record(Bytes records, const std::function<bool(const PerfRecord&)>& visit);

struct PerfFile {
  struct Event {
    perf_event_attr attr{};
    Bytes ids;  // 64-bit words.
    std::string name;
  };

  static bool recognises(Bytes file);
  // Reads the file or the pipe format. `more` are the data.N files of a perf.data folder. The
  // result points into all of them.
  static Result<PerfFile> parse(Bytes file, const std::vector<Bytes>& more = {});

  std::vector<Event> events;  // Never empty.
  std::array<Bytes, kFeatureCount> features{};
  std::vector<Bytes> records;     // Runs of records, the decompressed ones included.
  std::vector<Mapping> unpacked;  // Owns those.
  std::vector<std::string> damage;
};

// Decompresses zstd frames into a temporary file. EFBIG if they grow more than real data does.
// What comes before any corruption is kept, and `intact` says whether that is all.
Result<Mapping> decompress(const std::vector<Bytes>& pieces, bool& intact);
// The first bytes that `compressed` would give.
std::string decompress_start(Bytes compressed, std::size_t size);

}  // namespace itrace::decode
