// Writes a recording in other tools' formats. Each streams: its memory does not grow with its
// output. docs/exports.md describes the formats.
#pragma once

#include <functional>
#include <string>

#include "lib/base/error.h"
#include "lib/base/fd.h"
#include "lib/decode/export/output.h"
#include "lib/decode/filter.h"
#include "lib/decode/flow.h"
#include "lib/decode/symbol_index.h"

namespace itrace::decode {

struct ExportJob {
  const Recording& recording;
  const SymbolIndex& symbols;
  const Filter& filter;
  FlowOptions options;  // Each format chooses its own detail.
};

// Each stops early once `output` has failed.
void export_calls(const ExportJob& job, Output& output);
void export_instructions(const ExportJob& job, Output& output);
void export_chrome(const ExportJob& job, Output& output);
void export_perfetto(const ExportJob& job, Output& output);

// Opens a file of a bundle for appending, and creates it if need be.
using OpenBundleFile = std::function<Result<UniqueFd>(const std::string& name)>;

// Writes the bundle's files, and returns its description. That is to be saved where their folder is
// called `prefix`: "" or a path that ends with a slash.
Result<std::string> export_lldb(const ExportJob& job, const OpenBundleFile& open,
                                const std::string& prefix);

}  // namespace itrace::decode
