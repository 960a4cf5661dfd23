#include "daemon/snapshot/runtime_stacks.h"

#include <google/protobuf/stubs/strutil.h>
#include <algorithm>
#include <array>

#include "lib/base/text.h"
#include "lib/perf/record.h"

namespace itrace {
namespace {

// Each character of a Python string is a code point of one, two or four bytes.
std::string text_of_python(Bytes characters, std::size_t width) {
  std::string text;
  for (; (width == 1 || width == 2 || width == 4) && characters.size() >= width;
       characters = characters.subspan(width)) {
    std::uint32_t point = 0;
    std::memcpy(&point, characters.data(), width);
    std::array<char, 4> encoded{};
    text.append(encoded.data(), static_cast<std::size_t>(
                                    google::protobuf::EncodeAsUTF8Char(point, encoded.data())));
  }
  return valid_utf8(text);
}

}  // namespace

bool RuntimeStacks::is_stack(Bytes raw) {
  const auto head = load<runtime_head>(raw, 0);
  return (head.kind == kPythonStack || head.kind == kGoStack) &&
         raw.size() >= sizeof(runtime_stack) + head.size;
}

void RuntimeStacks::learn(Bytes raw, std::uint64_t time_ns) {
  if (const auto code = load<python_code>(raw, 0); code.head.kind == kPythonCode) {
    // A table may have been out of memory's reach at one time, and not at another.
    Bytes& known = codes_[{code.head.pid, code.code}].raw;
    if (raw.size() > known.size()) known = raw;
  }
  if (!is_stack(raw)) return;
  const auto stack = load<runtime_stack>(raw, 0);
  if (stack.moment_ns != 0) by_moment_[{stack.head.pid, stack.head.tid, stack.moment_ns}] = raw;
  if (stack.head.kind != kPythonStack) return;
  auto& [first, last] = threads_[{stack.head.pid, stack.thread}]
                            .try_emplace(stack.head.tid, time_ns, time_ns)
                            .first->second;
  first = std::min(first, time_ns);
  last = std::max(last, time_ns);
}

void RuntimeStacks::keep_before_sample(Bytes raw, std::uint64_t time_ns) {
  kept_.push_back({raw, time_ns, true, nullptr});
}

void RuntimeStacks::keep(std::int32_t pid, std::int32_t tid, std::uint64_t moment_ns,
                         std::uint64_t time_ns, v1::Details::Wait* wait) {
  if (const auto found = by_moment_.find({pid, tid, moment_ns}); found != by_moment_.end())
    kept_.push_back({found->second, time_ns, false, wait});
}

std::uint32_t RuntimeStacks::number_of(const runtime_stack& stack, std::uint64_t id,
                                       v1::Details& details) {
  const auto found = codes_.find({stack.head.pid, id});
  if (found == codes_.end()) return 0;
  if (found->second.number != 0) return found->second.number;
  FieldReader fields{found->second.raw};
  const auto code = fields.next<python_code>();
  v1::Details::PythonCode& out = *details.add_python_code();
  out.set_name(text_of_python(fields.take(code.sizes[0]), code.widths[0]));
  out.set_file(text_of_python(fields.take(code.sizes[1]), code.widths[1]));
  out.set_line_table(std::string{text_of(fields.take(code.sizes[2]))});
  out.set_first_line(code.first_line);
  out.set_version(stack.version);
  return found->second.number = static_cast<std::uint32_t>(details.python_code_size());
}

// A new thread often gets the pthread_t of one that has ended.
std::int32_t RuntimeStacks::find_thread(std::int32_t pid, std::uint64_t thread,
                                        std::uint64_t time_ns) const {
  const auto found = threads_.find({pid, thread});
  if (found == threads_.end()) return 0;
  const auto distance = [&](const auto& entry) {
    const std::uint64_t nearest = std::clamp(time_ns, entry.second.first, entry.second.second);
    return std::max(nearest, time_ns) - std::min(nearest, time_ns);
  };
  return std::min_element(found->second.begin(), found->second.end(),
                          [&](const auto& a, const auto& b) { return distance(a) < distance(b); })
      ->first;
}

void RuntimeStacks::finish(v1::Details& details) {
  for (const Kept& kept : kept_) {
    const auto stack = load<runtime_stack>(kept.raw, 0);
    const Bytes content = kept.raw.subspan(sizeof stack, stack.head.size);
    v1::Details::RuntimeStack& out = *details.add_runtime_stacks();
    out.set_tid(stack.head.tid);
    out.set_time_ns(kept.time_ns);
    out.set_before_sample(kept.before_sample);
    if (stack.head.kind == kGoStack) {
      out.set_goroutine(stack.thread);
      out.set_ip(stack.ip);
      out.set_sp(stack.sp);
      out.set_stack(std::string{text_of(content)});
      continue;
    }
    out.set_python_version(stack.version);
    out.set_end(static_cast<v1::Details::RuntimeStack::End>(stack.end));
    for (std::size_t at = 0; at + sizeof(python_frame) <= content.size();
         at += sizeof(python_frame)) {
      const auto frame = load<python_frame>(content, at);
      out.add_code(number_of(stack, frame.code, details));
      out.add_instruction(frame.instruction);
      out.add_anchor(frame.anchor);
    }
    if (kept.wait == nullptr || stack.awaits_lock == 0) continue;
    kept.wait->set_object(v1::Details::Wait::INTERPRETER_LOCK);
    kept.wait->clear_name();
    kept.wait->set_is_lock(true);
    // Its timeout only makes it ask again.
    kept.wait->set_has_timeout(false);
    kept.wait->set_owner_has_gone(false);
    kept.wait->set_owner_tid(find_thread(stack.head.pid, stack.lock_holder, kept.time_ns));
  }
}

}  // namespace itrace
