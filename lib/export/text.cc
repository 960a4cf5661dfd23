// The formats `calls` and `instructions`.
#include <fmt/core.h>

#include "lib/base/text.h"
#include "lib/export/export.h"
#include "lib/snapshot/kinds.h"

namespace itrace::decode {
namespace {

constexpr Time kSecond = 1'000'000'000;

class TextSink final : public FlowSink {
 public:
  explicit TextSink(Output& output) : output_(output) {}

  void enter(const FrameEvent& event) override {
    if (event.called) line(event, " call ");
  }

  // Every call gets one return at most, so counting lines gives the depth.
  void leave(const FrameEvent& event) override {
    using Cause = FrameEvent::Cause;
    if (event.cause == Cause::kEnd || event.resumed) return;
    if (event.called || (event.cause != Cause::kGap && event.cause != Cause::kSwitch)) {
      line(event, " return ");
    }
  }

  void gap(const Gap& gap) override {
    output_.text(fmt::format("# {} {} {}\n", gap.thread->tid, format_time(gap.time), gap.detail));
  }

  void instructions(const Stretch& stretch) override {
    if (std::exchange(thread_, stretch.thread) != stretch.thread)
      prefix_ = fmt::format("{} 0x", thread_->tid);
    for (const std::uint64_t ip : stretch.ips) {
      output_.text(prefix_);
      output_.number(ip, 16);
      output_.text("\n");
    }
  }

  bool done() const override { return output_.failed(); }

 private:
  void line(const FrameEvent& event, std::string_view verb) {
    const Time second = event.time / kSecond;
    if (event.thread != thread_ || second != second_) {
      thread_ = event.thread;
      second_ = second;
      prefix_ = fmt::format("{} {}.", thread_->tid, second);
    }
    output_.text(prefix_);
    output_.padded<9>(static_cast<std::uint32_t>(event.time % kSecond));
    output_.text(verb);
    output_.text(event.routine->name);
    output_.text("\n");
  }

  Output& output_;
  const Thread* thread_ = nullptr;
  Time second_ = 0;
  std::string prefix_;
};

void export_text(const ExportJob& job, FlowOptions::Detail detail, Output& output) {
  FlowOptions options = job.options;
  options.detail = detail;
  TextSink sink{output};
  FlowDecoder{job.recording, job.symbols}.decode(job.filter, options, sink);
  for (const Loss& loss : job.recording.losses) {
    if (loss.reason == LossReason::kDamaged)
      output.text(fmt::format("# {}\n", printable(loss.detail)));
  }
}

}  // namespace

const Format kCallsFormat{
    .name = "calls",
    .summary = R"("TID TIME call|return SYMBOL"; a gap is a line that starts with #)",
    .shape = Format::Shape::kText,
    .samples = std::nullopt,
    .write = [](const ExportJob& job, const Destination& to) -> Result<> {
      export_text(job, FlowOptions::Detail::kCalls, to.output);
      return {};
    }};

const Format kInstructionsFormat{
    .name = "instructions",
    .summary = R"("TID 0xADDRESS"; likewise)",
    .shape = Format::Shape::kText,
    .samples = std::nullopt,
    .write = [](const ExportJob& job, const Destination& to) -> Result<> {
      export_text(job, FlowOptions::Detail::kInstructions, to.output);
      return {};
    }};

}  // namespace itrace::decode
