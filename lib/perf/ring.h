// All ring arithmetic. A ring's size is a power of two, and positions are never masked until use.
#pragma once

#include <functional>
#include <string>

#include "lib/perf/record.h"

namespace itrace {

// Of the record there. Not every size is a multiple of 8, so even a header may straddle the end.
std::size_t size_at(Bytes ring, std::uint64_t position);

// Appends the bytes from `tail` to `head` of a forward ring.
void read_forward(Bytes ring, std::uint64_t tail, std::uint64_t head, std::string& out);

// Walks a backward ring from its newest record to its oldest whole one. The kernel's head counts
// down from zero, and records may straddle the end. `distance` is how far the record's last byte
// lies from `head`. Returns whether the ring has
// wrapped.
//
// The kernel may be overwriting the oldest records meanwhile, so `visit` must expect nonsense
// there. A ring of samples needs its `attr`, to repair the headers that the kernel erases.
bool walk_backward(Bytes ring, std::uint64_t head,
                   const std::function<void(Bytes record, std::size_t distance)>& visit,
                   const perf_event_attr* attr = nullptr);

// The same walk, for as long as `go_on` says.
void search_backward(Bytes ring, std::uint64_t head, const perf_event_attr& attr,
                     const std::function<bool(Bytes record, std::size_t distance)>& go_on);

struct BackwardCopy {
  Bytes records;  // Oldest first, at the end of the buffer.
  bool wrapped = false;
};

// Copies a backward ring of `attr` while the kernel goes on writing, so that nothing is lost to the
// copy. Keeps records of `type` alone, and compacts samples. `settled_head` is called afterwards,
// and must return the head at a moment when no record is half written: whatever was overwritten
// until then is left out. `out` must be as large as the ring.
BackwardCopy copy_backward(Bytes ring, std::uint64_t head, const perf_event_attr& attr,
                           std::uint32_t type, MutableBytes out,
                           const std::function<std::uint64_t()>& settled_head);

// In overwrite mode the AUX head is an offset with no lap count. Pages start zeroed, so trace at
// the ring's very end shows that it has wrapped.
bool aux_wrapped(Bytes ring, std::uint64_t head);
std::size_t aux_held(Bytes ring, std::uint64_t head);

// Copies a stopped AUX ring, oldest byte first, and returns the bytes used of `out`.
Bytes copy_aux(Bytes ring, std::uint64_t head, MutableBytes out);

}  // namespace itrace
