#include "lib/runtimes/runtimes.h"

#include "lib/runtimes/go/go.h"
#include "lib/runtimes/jit/jit.h"
#include "lib/runtimes/python/python.h"
#include "lib/runtimes/rust/rust.h"

namespace itrace::decode {

Runtimes make_runtimes(const Recording& recording) {
  Runtimes runtimes;
  for (const auto make : {make_python, make_go, make_rust, make_jit})
    runtimes.push_back(make(recording));
  return runtimes;
}

}  // namespace itrace::decode
