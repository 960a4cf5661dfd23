// The snapshot that seeds.py leaves in the working folder.
#pragma once

#include "lib/recording/readers/source.h"

namespace itrace::decode {

inline Recording& seed_snapshot() {
  static const auto recording = open_recording("snapshot").value();
  return *recording;
}

}  // namespace itrace::decode
