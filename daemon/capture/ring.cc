#include "daemon/capture/ring.h"

#include <algorithm>
#include <vector>

#include "lib/base/mapping.h"

namespace itrace {

void read_forward(Bytes ring, std::uint64_t tail, std::uint64_t head, std::string& out) {
  const std::size_t size = std::min<std::uint64_t>(head - tail, ring.size());
  const std::size_t start = tail & (ring.size() - 1);
  const std::size_t before_end = std::min(size, ring.size() - start);
  out += text_of(ring.subspan(start, before_end));
  out += text_of(ring.first(size - before_end));
}

bool walk_backward(Bytes ring, std::uint64_t head,
                   const std::function<void(Bytes, std::size_t)>& visit) {
  const std::uint64_t written = -head;
  const std::size_t held = std::min<std::uint64_t>(written, ring.size());
  std::string straddler;
  for (std::size_t distance = 0; distance < held;) {
    // Records are multiples of 8 bytes, so a header never straddles.
    const std::size_t start = (head + distance) & (ring.size() - 1);
    const std::size_t size = header_of(ring.subspan(start)).size;
    if (size == 0 || size % 8 != 0 || size > held - distance) break;
    distance += size;
    if (size <= ring.size() - start) {
      visit(ring.subspan(start, size), distance);
    } else {
      straddler.clear();
      read_forward(ring, start, start + size, straddler);
      visit(bytes_of(straddler), distance);
    }
  }
  return written > ring.size();
}

BackwardCopy copy_backward(Bytes ring, std::uint64_t head, const perf_event_attr& attr,
                           std::uint32_t type, MutableBytes out,
                           const std::function<std::uint64_t()>& settled_head) {
  struct Mark {
    std::uint32_t distance;
    std::uint32_t used;
  };
  std::vector<Mark> marks;
  std::size_t used = 0;
  bool wrapped = walk_backward(ring, head, [&](Bytes record, std::size_t distance) {
    if (header_of(record).type != type) return;
    const auto parts = type == PERF_RECORD_SAMPLE ? parse_sample(attr, record) : SampleParts{};
    if (!parts) return;
    used += compact_sample(record, *parts, out.first(out.size() - used));
    marks.push_back({static_cast<std::uint32_t>(distance), static_cast<std::uint32_t>(used)});
  });
  const std::uint64_t overwritten = head - settled_head();
  while (!marks.empty() && marks.back().distance + overwritten > ring.size()) {
    marks.pop_back();
    wrapped = true;
  }
  return {out.last(marks.empty() ? 0 : marks.back().used), wrapped};
}

bool aux_wrapped(Bytes ring, std::uint64_t head) {
  const Bytes end = ring.last(std::min(kPageSize, ring.size() - (head & (ring.size() - 1))));
  return std::any_of(end.begin(), end.end(), [](std::uint8_t byte) { return byte != 0; });
}

Bytes copy_aux(Bytes ring, std::uint64_t head, MutableBytes out) {
  const std::size_t split = head & (ring.size() - 1);
  const std::size_t older = aux_wrapped(ring, head) ? ring.size() - split : 0;
  out = out.first(older + split);
  std::memcpy(out.data(), ring.data() + split, older);
  std::memcpy(out.data() + older, ring.data(), split);
  return out;
}

}  // namespace itrace
