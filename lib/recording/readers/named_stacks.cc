#include "lib/recording/readers/named_stacks.h"

#include <climits>

#include "lib/base/text.h"

namespace itrace::decode {

std::vector<const NamedStack*> NamedStackReader::read(const v1::History::Program& program) {
  std::vector<const NamedFrame*> frames;
  for (const v1::History::Frame& frame : program.frames())
    frames.push_back(frame_of(program, frame));
  std::vector<const NamedStack*> stacks;
  for (const v1::History::Stack& stack : program.stacks()) {
    NamedStack& made = recording_.named_stacks.emplace_back();
    made.incomplete = stack.incomplete();
    for (const std::uint32_t frame : stack.frames()) {
      if (frame < frames.size()) made.frames.push_back(frames[frame]);
    }
    stacks.push_back(&made);
  }
  return stacks;
}

const NamedFrame* NamedStackReader::frame_of(const v1::History::Program& program,
                                             const v1::History::Frame& stored) {
  const auto text = [&](std::uint32_t number) {
    return number - 1 < static_cast<std::uint32_t>(program.texts_size())
               ? program.texts(static_cast<int>(number - 1))
               : "";
  };
  const std::string module = text(stored.module());
  const std::string file = printable(text(stored.file()));
  const std::string build_id = text(stored.build_id());
  // Each program numbers its texts in its own way.
  v1::History::Frame rest = stored;
  rest.clear_module();
  rest.clear_file();
  rest.clear_build_id();
  const NamedFrame*& frame = frames_[{module, file, build_id, rest.SerializeAsString()}];
  if (frame != nullptr) return frame;
  const Segment*& segment = modules_[module];
  if (segment == nullptr && !module.empty()) {
    const CodeFile& code =
        recording_.files.emplace_back(static_cast<std::uint32_t>(recording_.files.size()), module,
                                      "", std::vector<CodeFile::Candidate>{});
    segment = &recording_.arena.segments.emplace_back(Segment{0, 0, 0, &code, true});
  }
  std::vector<const NamedFrame*> inlined;
  for (const v1::History::Frame& call : stored.inlined())
    inlined.push_back(frame_of(program, call));
  return frame = &recording_.named_frames.emplace_back(NamedFrame{
             .index = static_cast<std::uint32_t>(recording_.named_frames.size()),
             .function = stored.function(),
             .file = file,
             .line = static_cast<int>(stored.line() & INT_MAX),
             .language = stored.language(),
             .segment = segment,
             .kernel = stored.kernel(),
             .runtime = stored.runtime(),
             .interpreter = stored.interpreter(),
             .interpreted = stored.interpreted(),
             .address = stored.address(),
             .file_address =
                 stored.has_file_address() ? std::optional{stored.file_address()} : std::nullopt,
             .build_id = build_id,
             .inlined = std::move(inlined),
             .tail_call = stored.tail_call(),
             .signal_frame = stored.signal_frame(),
             .inferred = stored.inferred()});
}

}  // namespace itrace::decode
