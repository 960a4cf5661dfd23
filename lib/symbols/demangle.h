// Symbols as people read them. Neither function makes its result printable.
#pragma once

#include <string>
#include <string_view>

namespace itrace::decode {

// "void shop::Cart::add<int>(int) const". A symbol that is not mangled loses only its version.
std::string demangled_signature(std::string_view symbol);

// "shop::Cart::add<int>": no return type, parameters or qualifiers. Keeps ".cold" and "@plt".
std::string demangled_name(std::string_view symbol);

// "std::vector<…>::push_back" for a name whose template arguments would fill the screen.
std::string without_template_arguments(std::string_view name, std::string_view mark);

}  // namespace itrace::decode
