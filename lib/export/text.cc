// The formats `calls` and `instructions`.
#include <fmt/core.h>

#include "lib/base/text.h"
#include "lib/export/export.h"
#include "lib/snapshot/kinds.h"

namespace itrace::decode {
namespace {

constexpr auto kDigits = [] {
  std::array<std::array<char, 4>, 1000> table{};
  for (int number = 0; auto& digits : table) {
    digits = {static_cast<char>('0' + number / 100), static_cast<char>('0' + number / 10 % 10),
              static_cast<char>('0' + number % 10)};
    ++number;
  }
  return table;
}();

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
  // Neighbours differ only in the last digits of their time, so all before those is kept.
  template <std::size_t Size>
  void line(const FrameEvent& event, const char (&verb)[Size]) {
    constexpr Time kUnit = 1000;
    if (event.thread != thread_ || event.time - unit_start_ >= kUnit) {
      constexpr Time kUnitsInSecond = kSecond / kUnit;
      const Time units = event.time / kUnit;
      if (event.thread != thread_ || units / kUnitsInSecond != unit_start_ / kSecond) {
        const char* end =
            fmt::format_to(head_.data(), "{} {}.000000", event.thread->tid, units / kUnitsInSecond);
        head_size_ = static_cast<std::size_t>(end - head_.data());
      }
      std::memcpy(&head_[head_size_ - 6], kDigits[units / kUnit % kUnit].data(), 3);
      std::memcpy(&head_[head_size_ - 3], kDigits[units % kUnit].data(), 3);
      thread_ = event.thread;
      unit_start_ = units * kUnit;
    }
    char* const start = output_.reserve(sizeof head_ + 3 + Size);
    std::memcpy(start, head_.data(), sizeof head_);
    std::memcpy(start + head_size_, kDigits[event.time - unit_start_].data(), 4);
    std::memcpy(start + head_size_ + 3, verb, Size - 1);
    output_.advance(head_size_ + 3 + Size - 1);
    output_.text(event.routine->name);
    output_.text("\n");
  }

  Output& output_;
  const Thread* thread_ = nullptr;
  Time unit_start_ = 0;
  std::array<char, 32> head_{};
  std::size_t head_size_ = 0;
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
