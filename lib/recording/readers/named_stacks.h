// Stacks that were stored by their names.
#pragma once

#include <map>
#include <tuple>

#include "itrace/v1/history.pb.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

// Adds them to a recording. Equal frames of different programs become one.
class NamedStackReader {
 public:
  explicit NamedStackReader(Recording& recording) : recording_(recording) {}

  // In the order of the program's `stacks`.
  std::vector<const NamedStack*> read(const v1::History::Program& program);

 private:
  const NamedFrame* frame_of(const v1::History::Program& program, const v1::History::Frame& stored);

  Recording& recording_;
  std::map<std::string, const Segment*> modules_;
  std::map<std::tuple<std::string, std::string, std::string, std::string>, const NamedFrame*>
      frames_;
};

}  // namespace itrace::decode
