// A snapshot's folder while it is being written, in the folder `incomplete`.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "daemon/loop/worker.h"
#include "daemon/store/catalog.h"
#include "daemon/store/store.h"

namespace itrace {

// What a draft needs from the store.
struct DraftHost {
  // Fails unless the draft, which has `written` so much, may write `more`.
  std::function<Result<>(std::uint64_t written, std::uint64_t more)> allow;
  // Moves the finished folder, which has this name in `incomplete`, into place.
  std::function<Result<>(const std::string& name, v1::Snapshot&, const Catalog::Survey&)> commit;
  // Runs tasks one after the other, on another thread.
  Worker* helper = nullptr;
};

// `layout` and `catalog` must outlive the draft.
Result<std::unique_ptr<PendingSnapshot>> open_draft(const StoreLayout& layout,
                                                    const Catalog& catalog, const std::string& id,
                                                    DraftHost host);

}  // namespace itrace
