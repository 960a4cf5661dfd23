#include "lib/perf/file_reader.h"

#include <fmt/core.h>
#include <zstd.h>

#include <algorithm>
#include <memory>

#include "lib/base/scratch.h"
#include "lib/base/units.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kPipeHeaderSize = 16;
constexpr std::size_t kMaxEvents = 65536;
// Stack copies, which are mostly padding, shrink about a hundredfold.
constexpr std::uint64_t kMaxExpansion = 2000;

using Decompressor = std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)>;

Failure corrupt(std::string_view what) {
  return fail(EBADMSG, fmt::format("corrupt perf.data: {}", what), "copy or record it again");
}

bool fits(Bytes file, Section section) {
  return section.offset <= file.size() && section.size <= file.size() - section.offset;
}

Bytes slice(Bytes file, Section section) {
  return fits(file, section) ? file.subspan(section.offset, section.size) : Bytes{};
}

// Older attrs are shorter than ours, and newer ones longer.
perf_event_attr read_attr(Bytes bytes) {
  perf_event_attr attr{};
  std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof(attr)),
              reinterpret_cast<std::uint8_t*>(&attr));
  return attr;
}

Result<> read_sections(Bytes file, PerfFile& perf) {
  if (file.size() < sizeof(FileHeader)) return corrupt("it ends inside its header");
  const auto header = load<FileHeader>(file, 0);
  if (header.attr_size < PERF_ATTR_SIZE_VER0 + sizeof(Section) || !fits(file, header.attrs) ||
      header.attrs.size / header.attr_size > kMaxEvents) {
    return corrupt("its table of events is cut short or has an impossible size");
  }
  FieldReader attrs{slice(file, header.attrs)};
  std::uint64_t id_bytes = 0;
  while (attrs.rest().size() >= header.attr_size) {
    const perf_event_attr attr = read_attr(attrs.take(header.attr_size - sizeof(Section)));
    perf.events.push_back({attr, slice(file, attrs.next<Section>()), {}});
    id_bytes += perf.events.back().ids.size();
  }
  if (id_bytes > file.size()) return corrupt("its events' ids overlap");

  if (header.data.offset > file.size()) return corrupt("it ends before its data begins");
  const bool has_features = header.features != 0 && header.size > offsetof(FileHeader, features);
  const Bytes rest = file.subspan(header.data.offset);
  if (!fits(file, header.data)) {
    perf.damage.push_back(fmt::format("The file is cut short: it has {} of {} bytes of data.",
                                      rest.size(), header.data.size));
    perf.records.push_back(rest);
    return {};
  }
  // An empty data section is followed by the table of features, whose first word is an offset.
  if (header.data.size == 0 && !rest.empty() && load<std::uint64_t>(rest, 0) > file.size()) {
    perf.damage.emplace_back("The recording was not finished, so its end may be missing.");
    perf.records.push_back(rest);
    return {};
  }
  perf.records.push_back(rest.first(header.data.size));

  FieldReader table{rest.subspan(header.data.size)};
  for (std::size_t bit = 0; has_features && bit < kFeatureCount; ++bit) {
    if ((header.features >> bit & 1) == 0) continue;
    const auto section = table.next<Section>();
    if (!table.ok() || !fits(file, section)) {
      perf.damage.emplace_back("The file is cut short: build ids and event names may be missing.");
      break;
    }
    perf.features[bit] = slice(file, section);
  }
  return {};
}

void add_piped_event(Bytes body, PerfFile& perf) {
  const std::uint32_t declared = load<std::uint32_t>(body, offsetof(perf_event_attr, size));
  const std::size_t size = declared != 0 ? declared : PERF_ATTR_SIZE_VER0;
  if (size > body.size() || perf.events.size() >= kMaxEvents) return;
  perf.events.push_back({read_attr(body.first(size)), body.subspan(size), {}});
}

// Takes in the records that stand for the header in a pipe, and unpacks compressed ones.
Result<> read_tool_records(Bytes records, bool piped, PerfFile& perf) {
  std::vector<Bytes> compressed;
  std::uint64_t compressed_size = 0;
  for_each_record(records, [&](const PerfRecord& record) {
    FieldReader fields{record.body};
    if (record.type == kRecordAttr && piped) {
      add_piped_event(record.body, perf);
    } else if (record.type == kRecordFeature) {
      const auto feature = fields.next<std::uint64_t>();
      if (feature < kFeatureCount) perf.features[feature] = fields.rest();
    } else if (record.type == kRecordCompressed || record.type == kRecordCompressed2) {
      compressed.push_back(record.type == kRecordCompressed
                               ? record.body
                               : fields.take(fields.next<std::uint64_t>()));
      compressed_size += compressed.back().size();
    }
    return true;
  });
  if (compressed.empty()) return {};

  bool intact = true;
  ITRACE_TRY(unpacked, decompress(compressed, intact));
  if (!intact) perf.damage.emplace_back("Its compressed data is corrupt, so the rest is missing.");
  // Each record costs memory. Real ones differ in their time, so none shrinks to under a byte.
  std::uint64_t allowance = compressed_size + 65536;
  for_each_record(unpacked.bytes(), [&](const PerfRecord&) { return --allowance != 0; });
  if (allowance == 0) return corrupt("its compressed data holds implausibly many records");
  perf.records.emplace_back(unpacked.bytes());
  perf.unpacked.push_back(std::move(unpacked));
  return {};
}

void read_event_names(PerfFile& perf) {
  FieldReader fields{perf.features[kFeatureEventDesc]};
  const auto count = fields.next<std::uint32_t>();
  const auto attr_size = fields.next<std::uint32_t>();
  for (std::size_t i = 0; i < count && i < perf.events.size(); ++i) {
    fields.take(attr_size);
    const auto ids = fields.next<std::uint32_t>();
    perf.events[i].name = fields.string();
    fields.take(ids, sizeof(std::uint64_t));
  }
}

}  // namespace

PerfRecord PerfRecord::at(const std::uint8_t* header) {
  const auto fields = load<perf_event_header>({header, sizeof(perf_event_header)}, 0);
  return {fields.type, fields.misc, Bytes{header, fields.size}.subspan(sizeof(fields)), {}};
}

std::string for_each_record(Bytes records, const std::function<bool(const PerfRecord&)>& visit) {
  constexpr const char* kCutShort = "A record is cut short, so the rest is missing.";
  while (!records.empty()) {
    const auto header = load<perf_event_header>(records, 0);
    if (records.size() < sizeof(header) || header.size > records.size()) return kCutShort;
    if (header.size < sizeof(header)) {
      return "A record has an impossible size, so the rest cannot be read.";
    }
    PerfRecord record = PerfRecord::at(records.data());
    records = records.subspan(header.size);
    // Samples are large and mostly of one size, so a later header is likely there.
    if (const std::size_t ahead = std::size_t{3} * header.size; ahead < records.size())
      __builtin_prefetch(&records[ahead]);

    std::uint64_t extra = 0;
    if (record.type == kRecordAuxtrace) extra = load<std::uint64_t>(record.body, 0);
    if (record.type == kRecordTracingData) extra = round_up(load<std::uint32_t>(record.body, 0), 8);
    record.payload = records.first(std::min<std::uint64_t>(extra, records.size()));
    records = records.subspan(record.payload.size());
    if (!visit(record)) break;
    if (record.payload.size() < extra) return kCutShort;
  }
  return {};
}

bool PerfFile::recognises(Bytes file) {
  const std::string_view magic = text_of(file).substr(0, 8);
  return magic == "PERFILE2" || magic == "PERFFILE" || magic == "2ELIFREP";
}

Result<PerfFile> PerfFile::parse(Bytes file, const std::vector<Bytes>& more) {
  if (!recognises(file)) return corrupt("it does not begin with perf's magic number");
  if (file[0] == '2') {
    return fail(ENOTSUP, "this perf.data is from a big-endian machine", "read it with perf");
  }
  PerfFile perf;
  const bool piped = load<std::uint64_t>(file, offsetof(FileHeader, size)) == kPipeHeaderSize;
  if (piped) {
    perf.records.push_back(file.subspan(kPipeHeaderSize));
  } else {
    ITRACE_CHECK(read_sections(file, perf));
  }
  perf.records.insert(perf.records.end(), more.begin(), more.end());
  for (const Bytes records : std::vector<Bytes>{perf.records}) {
    ITRACE_CHECK(read_tool_records(records, piped, perf));
  }
  if (perf.events.empty()) return corrupt("it describes no event");
  read_event_names(perf);
  return perf;
}

Result<Mapping> decompress(const std::vector<Bytes>& pieces, bool& intact) {
  std::uint64_t limit = 4 * kMiB;
  for (const Bytes piece : pieces) limit += piece.size() * kMaxExpansion;
  ITRACE_TRY(spool, Spool::create());
  const Decompressor context{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::vector<std::uint8_t> buffer(ZSTD_DStreamOutSize());
  intact = true;
  for (const Bytes piece : pieces) {
    ZSTD_inBuffer input{piece.data(), piece.size(), 0};
    ZSTD_outBuffer output{buffer.data(), buffer.size(), 0};
    while (intact && (input.pos < input.size || output.pos == output.size)) {
      output.pos = 0;
      intact = ZSTD_isError(ZSTD_decompressStream(context.get(), &output, &input)) == 0;
      ITRACE_CHECK(spool.append(Bytes{buffer}.first(output.pos)));
      if (spool.size() > limit) {
        return fail(EFBIG, fmt::format("its compressed data grows over {}-fold", kMaxExpansion),
                    "no real recording does, so check where it came from");
      }
    }
  }
  return spool.map();
}

std::string decompress_start(Bytes compressed, std::size_t size) {
  const Decompressor context{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::string start(size, '\0');
  ZSTD_inBuffer input{compressed.data(), compressed.size(), 0};
  ZSTD_outBuffer output{start.data(), start.size(), 0};
  ZSTD_decompressStream(context.get(), &output, &input);
  start.resize(output.pos);
  return start;
}

}  // namespace itrace::decode
