// A crash's signature. A change to what goes into it needs a new version.
#pragma once

#include <string>
#include <vector>

namespace itrace {

namespace v1 {
class Trigger;
}

// Of the program's name, which is the same on every host, and of how and where it died.
std::string make_signature(const v1::Trigger& trigger, const std::string& manner,
                           const std::vector<std::string>& frames);
bool is_signature(const std::string& text);

}  // namespace itrace
