// Writes a recording in other tools' formats. Their memory does not grow with the length of a
// trace. docs/exports.md describes the formats.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "lib/base/error.h"
#include "lib/base/fd.h"
#include "lib/export/output.h"
#include "lib/pt/flow.h"
#include "lib/recording/filter.h"
#include "lib/recording/sample_choice.h"
#include "lib/symbols/symbol_index.h"

namespace itrace::decode {

struct ExportJob {
  const Recording& recording;
  const SymbolIndex& symbols;
  const Filter& filter;
  FlowOptions options;   // Each format chooses its own detail.
  bool off_cpu = false;  // The stacks of waits, and not of samples.
};

// How often a format that reads samples tells `options.progress`.
inline constexpr std::size_t kSamplesPerReport = 4096;

// Opens a file of a bundle for appending, and creates it if need be.
using OpenBundleFile = std::function<Result<UniqueFd>(const std::string& name)>;

struct Destination {
  Output& output;  // The export, or a folder's description.
  // For a folder: its files, and what the description calls it: "" or a path that ends with a
  // slash.
  OpenBundleFile open;
  std::string prefix;
};

struct Format {
  enum class Shape : std::uint8_t { kText, kBinary, kFolder, kCore };  // A core has memory.

  std::string_view name;
  std::string_view summary;
  Shape shape;
  // Which samples it has. With none, it needs Intel PT, unless it is a core.
  std::optional<SampleChoice::Use> samples;
  // Stops early once the output has failed.
  Result<> (*write)(const ExportJob& job, const Destination& to);
  bool has_off_cpu = false;

  bool needs_trace() const { return !samples && shape != Shape::kCore; }
};

extern const Format kPerfettoFormat, kChromeFormat, kFoldedFormat, kCallsFormat,
    kInstructionsFormat, kLldbFormat, kCoreFormat, kHtmlFormat, kPprofFormat;

inline constexpr std::array kFormats{&kHtmlFormat,         &kPerfettoFormat, &kChromeFormat,
                                     &kFoldedFormat,       &kPprofFormat,    &kCallsFormat,
                                     &kInstructionsFormat, &kLldbFormat,     &kCoreFormat};

}  // namespace itrace::decode
