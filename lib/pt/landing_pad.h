// Where an exception that passes through a call lands, by the code's own exception tables.
#pragma once

#include <cstdint>
#include <optional>

#include "lib/recording/address_space.h"

namespace itrace::decode {

// Both addresses are the process's. Null if the call has no handler or cleanup, or if the tables
// are missing or not as GCC and Clang write them for x86.
std::optional<std::uint64_t> landing_pad(AddressSpace space, std::uint64_t return_address);

}  // namespace itrace::decode
