// Writes a recording in other tools' formats. Each streams: its memory does not grow with its
// output. docs/exports.md describes the formats.
#pragma once

#include <string>

#include "lib/base/error.h"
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

// Writes the bundle's files into the empty folder `dir`, and returns its description. That is to
// be saved where the same folder is called `prefix`: "" or a path that ends with a slash.
Result<std::string> export_lldb(const ExportJob& job, int dir, const std::string& prefix);

}  // namespace itrace::decode
