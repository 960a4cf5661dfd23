// Converts between D-Bus values and the API's protobuf messages, so that both APIs have the same
// fields under the same names. A message is a{sv}; a duration or a time is microseconds.
#pragma once

#include "daemon/api/dbus/connection.h"

namespace google::protobuf {
class Message;
}

namespace itrace::api {

// Each argument fills the field of its name, and an a{sv} fills any. A duration may also be text,
// such as "250ms". EINVAL names an unknown key or a wrong type; EFBIG past kMaxRequestBytes.
Result<> read_request(sdbus::Message& from, const BusArguments& arguments,
                      google::protobuf::Message& request);

// Each argument is the field of its name, and an a{sv} the whole message. Throws sdbus::Error.
void write_response(sdbus::Message& to, const BusArguments& arguments,
                    const google::protobuf::Message& response);

}  // namespace itrace::api
