#include "lib/pt/routines.h"

#include "lib/base/text.h"

namespace itrace::decode {
namespace {

Routine::Role role_of(const Function* function) {
  using Role = Routine::Role;
  if (function == nullptr) return Role::kUnknown;
  if (function->kind == Function::Kind::kPltStub) return Role::kStub;
  if (function->kind == Function::Kind::kUnnamed) return Role::kUnnamed;
  const std::string_view symbol = function->symbol();
  const auto has = [&](std::string_view part) { return symbol.find(part) != symbol.npos; };
  if (has("setjmp") || has("getcontext")) return Role::kSetjmp;
  if (has("swapcontext") || has("setcontext") || has("jump_fcontext") || has("ontop_fcontext")) {
    return Role::kSwitchesContext;
  }
  if (has("_Unwind_Resume") && !has("Rethrow")) return Role::kResumesUnwinding;
  if (has("longjmp") || has("_Unwind_RaiseException") || has("_Unwind_ForcedUnwind")) {
    return Role::kUnwinds;
  }
  return Role::kPlain;
}

std::string name_of(const CodeFile* file, const Function* function) {
  if (function != nullptr && !function->name().empty()) {
    return std::string{without_cold(function->name())};
  }
  if (file == nullptr || file->anonymous()) return "[unknown]";
  const std::string name = printable(base_name(file->path()));
  return name.starts_with('[') ? name : "[" + name + "]";
}

}  // namespace

const Routine& RoutineTable::of(const CodeFile* file, const Function* function) {
  const Routine::Role role = role_of(function);
  std::string_view symbol;
  std::uint64_t position = 0;
  if (role == Routine::Role::kUnnamed || role == Routine::Role::kStub) {
    position = function->start;
  } else if (function != nullptr) {
    symbol = without_cold(function->symbol());
  }
  std::string name = name_of(file, function);
  const std::lock_guard lock{mutex_};
  return routines_.try_emplace({file, symbol, position, role}, Routine{std::move(name), file, role})
      .first->second;
}

}  // namespace itrace::decode
