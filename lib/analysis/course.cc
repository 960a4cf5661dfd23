// How load and waits went over a long span, and what was different at its worst.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "itrace/v1/history.pb.h"
#include "lib/analysis/sections.h"
#include "lib/base/text.h"

namespace itrace::analysis {
namespace {

constexpr Time kShortestSpan = 20'000'000'000;
constexpr std::size_t kSteps = 60;
// Of CPUs or of threads.
constexpr double kNoticeableRise = 0.1;

using Series = std::array<double, kSteps>;

double usual(Series series) {
  std::nth_element(series.begin(), series.begin() + kSteps / 2, series.end());
  return series[kSteps / 2];
}

// By the name of a process.
struct Shares {
  void add(const Thread& thread, std::size_t step, double amount) {
    all.at(step) += amount;
    by_name[thread.process->comm].at(step) += amount;
  }
  double rise_at(std::size_t step) const { return all.at(step) - usual(all); }
  const auto& most_risen(std::size_t step) const {
    return *std::max_element(by_name.begin(), by_name.end(), [&](const auto& a, const auto& b) {
      return a.second.at(step) - usual(a.second) < b.second.at(step) - usual(b.second);
    });
  }

  Series all{};
  std::map<std::string, Series> by_name;
};

class Course {
 public:
  Course(Inquiry& inquiry, Span span)
      : inquiry_(inquiry), span_(span), step_(span.length() / kSteps + 1) {
    for (const Sample& sample : inquiry.recording().samples) {
      if (sample.event->clock && inquiry.filter().wants(sample) &&
          sample.time - span.start < span.length())
        load_.add(*sample.thread, (sample.time - span.start) / step_, share(sample.period));
    }
    for (const Details::Wait& wait : inquiry.recording().details->waits()) {
      const Thread* thread = inquiry.recording().thread_at(wait.tid(), wait.time_ns());
      const bool stalls = wait.is_lock() || wait.state() == Details::IO ||
                          wait.state() == Details::UNINTERRUPTIBLE ||
                          (wait.is_client() && !wait.ongoing());
      if (!stalls || wait.start_ns() == 0 || thread == nullptr ||
          !inquiry.filter().wants(*thread) || thread->process->exe.empty())
        continue;
      for (std::size_t step = 0; step < kSteps; ++step)
        waiting_.add(
            *thread, step,
            share(span_of(step)
                      .within({wait.start_ns(), wait.ongoing() ? wait.time_ns() : wait.woken_ns()})
                      .length()));
    }
  }

  void describe(Report::Course& out) {
    out.set_start_ns(span_.start);
    out.set_step_ns(step_);
    out.mutable_load()->Add(load_.all.begin(), load_.all.end());
    out.mutable_waiting()->Add(waiting_.all.begin(), waiting_.all.end());
    std::size_t worst = 0;
    const auto rise = [&](std::size_t step) {
      return std::max(load_.rise_at(step), 0.0) + std::max(waiting_.rise_at(step), 0.0);
    };
    for (std::size_t step = 0; step < kSteps; ++step) {
      out.add_pressure(pressure_in(span_of(step)));
      if (rise(step) > rise(worst)) worst = step;
    }
    if (rise(worst) < kNoticeableRise) return;
    out.set_worst(static_cast<std::uint32_t>(worst));
    out.set_change(waiting_.rise_at(worst) >= load_.rise_at(worst) ? more_waiting(worst)
                                                                   : more_load(worst));
  }

 private:
  Span span_of(std::size_t step) const {
    return {span_.start + step * step_, span_.start + (step + 1) * step_};
  }
  double share(Time time) const { return static_cast<double>(time) / static_cast<double>(step_); }

  double pressure_in(Span span) const {
    double highest = 0;
    for (const v1::History::Part& part : inquiry_.recording().history->parts()) {
      const auto shift = static_cast<Time>(part.shift_ns());
      if (span.within({part.start_ns() + shift, part.end_ns() + shift}).length() == 0) continue;
      for (const double percent : part.pressure_percent()) highest = std::max(highest, percent);
    }
    return highest;
  }

  std::string more_waiting(std::size_t step) const {
    return fmt::format(
        "{:.1f} threads were waiting, against {:.1f} usually. Those of {} rose most.",
        waiting_.all.at(step), usual(waiting_.all), valid_utf8(waiting_.most_risen(step).first));
  }

  std::string more_load(std::size_t step) {
    const auto& [name, series] = load_.most_risen(step);
    std::vector<const Sample*> samples;
    for (const Thread& thread : inquiry_.recording().threads) {
      if (thread.process->comm != name || !inquiry_.filter().wants(thread)) continue;
      const auto own = inquiry_.schedule().samples(thread, span_of(step));
      samples.insert(samples.end(), own.begin(), own.end());
    }
    const std::string function = hottest_function(inquiry_, samples);
    return fmt::format(
        "{:.1f} CPUs were busy, against {:.1f} usually. {} rose from {:.1f} to {:.1f}{}.",
        load_.all.at(step), usual(load_.all), valid_utf8(name), usual(series), series.at(step),
        function.empty() ? "" : ", most of all in " + function);
  }

  Inquiry& inquiry_;
  Span span_;
  Time step_;
  Shares load_;
  Shares waiting_;
};

}  // namespace

void add_course(Inquiry& inquiry, Span span, Report& report) {
  if (inquiry.recording().history && span.length() >= kShortestSpan)
    Course{inquiry, span}.describe(*report.mutable_course());
}

}  // namespace itrace::analysis
