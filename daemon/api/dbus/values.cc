#include "daemon/api/dbus/values.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <cstring>

#include "daemon/api/service/limits.h"
#include "lib/base/text.h"

namespace itrace::api {
namespace {

using Field = google::protobuf::FieldDescriptor;
using Proto = google::protobuf::Message;

constexpr std::int64_t kUsPerSecond = 1'000'000;
constexpr std::size_t kCostOfAValue = 8;

bool is_time(const Field& field) {
  return field.message_type() != nullptr &&
         field.message_type()->file()->package() == "google.protobuf";
}

std::string element_signature(const Field& field) {
  switch (field.cpp_type()) {
    case Field::CPPTYPE_BOOL:
      return "b";
    case Field::CPPTYPE_INT32:
      return "i";
    case Field::CPPTYPE_UINT32:
      return "u";
    case Field::CPPTYPE_DOUBLE:
      return "d";
    case Field::CPPTYPE_STRING:
      return "s";
    case Field::CPPTYPE_MESSAGE:
      return is_time(field) ? "t" : "a{sv}";
    default:
      return "t";
  }
}

std::string signature(const Field& field) {
  if (field.is_map()) return "a{sv}";
  return (field.is_repeated() ? "a" : "") + element_signature(field);
}

// Duration and Timestamp both have `seconds` and then `nanos`.
std::uint64_t microseconds_of(const Proto& time) {
  const auto& reflection = *time.GetReflection();
  const auto& type = *time.GetDescriptor();
  return static_cast<std::uint64_t>(reflection.GetInt64(time, type.field(0))) * kUsPerSecond +
         static_cast<std::uint64_t>(reflection.GetInt32(time, type.field(1))) / 1000;
}

void set_microseconds(Proto& time, std::int64_t microseconds) {
  const auto& reflection = *time.GetReflection();
  const auto& type = *time.GetDescriptor();
  reflection.SetInt64(&time, type.field(0), microseconds / kUsPerSecond);
  reflection.SetInt32(&time, type.field(1),
                      static_cast<std::int32_t>(microseconds % kUsPerSecond * 1000));
}

// sd-bus refuses Unicode's noncharacters, which are valid to protobuf, and stops at a NUL.
std::string bus_text(const std::string& raw) {
  std::string text = valid_utf8(raw);
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = std::string_view{text}.substr(at);
    const auto byte = [&](std::size_t index) { return static_cast<unsigned char>(rest[index]); };
    const auto ends_plane = [&](std::size_t index) {
      return byte(index) == 0xbf && byte(index + 1) >= 0xbe;
    };
    if (byte(0) == 0) text[at] = '?';
    if (byte(0) == 0xef &&
        (ends_plane(1) || (byte(1) == 0xb7 && byte(2) >= 0x90 && byte(2) <= 0xaf))) {
      text.replace(at, 3, "?");
    } else if (byte(0) >= 0xf0 && (byte(1) & 0xf) == 0xf && ends_plane(2)) {
      text.replace(at, 4, "?");
    }
  }
  return text;
}

void write_dictionary(sdbus::Message& to, const Proto& proto);
void write_field(sdbus::Message& to, const Proto& proto, const Field& field);

// A negative `index` means a field that does not repeat.
void write_element(sdbus::Message& to, const Proto& proto, const Field& field, int index) {
  const auto& get = *proto.GetReflection();
  const Field* which = &field;
  const bool one = index < 0;
  switch (field.cpp_type()) {
    case Field::CPPTYPE_BOOL:
      to << (one ? get.GetBool(proto, which) : get.GetRepeatedBool(proto, which, index));
      break;
    case Field::CPPTYPE_INT32:
      to << (one ? get.GetInt32(proto, which) : get.GetRepeatedInt32(proto, which, index));
      break;
    case Field::CPPTYPE_UINT32:
      to << (one ? get.GetUInt32(proto, which) : get.GetRepeatedUInt32(proto, which, index));
      break;
    case Field::CPPTYPE_DOUBLE:
      to << (one ? get.GetDouble(proto, which) : get.GetRepeatedDouble(proto, which, index));
      break;
    case Field::CPPTYPE_STRING:
      to << bus_text(one ? get.GetString(proto, which)
                         : get.GetRepeatedString(proto, which, index));
      break;
    case Field::CPPTYPE_MESSAGE: {
      const Proto& inner =
          one ? get.GetMessage(proto, which) : get.GetRepeatedMessage(proto, which, index);
      if (!is_time(field)) return write_dictionary(to, inner);
      to << microseconds_of(inner);
      break;
    }
    default:
      to << (one ? get.GetUInt64(proto, which) : get.GetRepeatedUInt64(proto, which, index));
  }
}

void write_entry(sdbus::Message& to, const std::string& key, const Proto& proto,
                 const Field& field) {
  to.openDictEntry("sv");
  to << bus_text(key);
  to.openVariant(signature(field).c_str());  // NOLINT(readability-redundant-string-cstr): for 2.x.
  write_field(to, proto, field);
  to.closeVariant();
  to.closeDictEntry();
}

void write_field(sdbus::Message& to, const Proto& proto, const Field& field) {
  if (!field.is_repeated()) return write_element(to, proto, field, -1);
  const auto& get = *proto.GetReflection();
  to.openContainer(&signature(field)[1]);
  for (int index = 0; index < get.FieldSize(proto, &field); ++index) {
    if (!field.is_map()) {
      write_element(to, proto, field, index);
      continue;
    }
    const Proto& entry = get.GetRepeatedMessage(proto, &field, index);
    const auto& type = *entry.GetDescriptor();
    write_entry(to, entry.GetReflection()->GetString(entry, type.map_key()), entry,
                *type.map_value());
  }
  to.closeContainer();
}

void write_dictionary(sdbus::Message& to, const Proto& proto) {
  to.openContainer("{sv}");
  const auto& type = *proto.GetDescriptor();
  for (int index = 0; index < type.field_count(); ++index) {
    const Field& field = *type.field(index);
    if (field.has_presence() && !proto.GetReflection()->HasField(proto, &field)) continue;
    write_entry(to, field.name(), proto, field);
  }
  to.closeContainer();
}

// Requests hold only strings, booleans, uint32, uint64 and times.
class RequestReader {
 public:
  RequestReader(sdbus::Message& from, Proto& request)
      : from_(from), request_(request), set_(*request.GetReflection()) {}

  Result<> read_dictionary() {
    from_.enterContainer("{sv}");
    while (peek_type(from_).first != '\0') {
      from_.enterDictEntry("sv");
      ITRACE_TRY(key, read_string());
      ITRACE_CHECK(read_field(key));
      from_.exitDictEntry();
    }
    from_.exitContainer();
    return {};
  }

  Result<> read_field(const std::string& name) {
    const auto& type = *request_.GetDescriptor();
    if (const Field* field = type.FindFieldByName(name)) return read_value(*field);
    std::vector<std::string> known;
    known.reserve(static_cast<std::size_t>(type.field_count()));
    for (int index = 0; index < type.field_count(); ++index) {
      known.push_back(type.field(index)->name());
    }
    return fail(EINVAL, fmt::format("there is no option \"{}\"", name.substr(0, kMaxNameBytes)),
                "use " + join(known, ", "));
  }

 private:
  // The bus limits how deep containers nest.
  Result<> read_value(const Field& field) {
    ITRACE_CHECK(spend(kCostOfAValue));
    const auto next = peek_type(from_);
    const char* contents = next.second.c_str();
    if (next.first == 'v') {
      from_.enterVariant(contents);
      ITRACE_CHECK(read_value(field));
      from_.exitVariant();
      return {};
    }
    if (next.first == 'a' && field.is_repeated()) {
      from_.enterContainer(contents);
      while (peek_type(from_).first != '\0') ITRACE_CHECK(read_value(field));
      from_.exitContainer();
      return {};
    }
    if (next.first == 's') return read_text(field);
    if (next.first == 'b' && field.cpp_type() == Field::CPPTYPE_BOOL) {
      set_.SetBool(&request_, &field, read<bool>());
      return {};
    }
    return read_number(field, next.first);
  }

  Result<> read_text(const Field& field) {
    ITRACE_TRY(text, read_string());
    if (field.cpp_type() == Field::CPPTYPE_STRING) {
      field.is_repeated() ? set_.AddString(&request_, &field, text)
                          : set_.SetString(&request_, &field, text);
      return {};
    }
    if (!is_time(field) || field.message_type()->name() != "Duration") return wrong_type(field);
    const auto duration = parse_duration(text);
    if (!duration) return fail_in(field.name(), duration.error());
    set_microseconds(*set_.MutableMessage(&request_, &field),
                     std::chrono::ceil<std::chrono::microseconds>(*duration).count());
    return {};
  }

  Result<> read_number(const Field& field, char type) {
    std::int64_t number = -1;
    if (type == 'i') number = read<std::int32_t>();
    if (type == 'u') number = read<std::uint32_t>();
    if (type == 'x') number = read<std::int64_t>();
    if (type == 't') number = static_cast<std::int64_t>(read<std::uint64_t>());
    if (number < 0) return wrong_type(field);
    if (is_time(field)) {
      set_microseconds(*set_.MutableMessage(&request_, &field), number);
    } else if (field.cpp_type() == Field::CPPTYPE_UINT64) {
      set_.SetUInt64(&request_, &field, static_cast<std::uint64_t>(number));
    } else if (field.cpp_type() == Field::CPPTYPE_UINT32 && number <= UINT32_MAX) {
      const auto value = static_cast<std::uint32_t>(number);
      field.is_repeated() ? set_.AddUInt32(&request_, &field, value)
                          : set_.SetUInt32(&request_, &field, value);
    } else {
      return wrong_type(field);
    }
    return {};
  }

  static Failure wrong_type(const Field& field) {
    return fail(EINVAL, fmt::format("{} has the wrong type, or is out of range", field.name()),
                "give it as " + signature(field));
  }

  template <typename T>
  T read() {
    T value{};
    from_ >> value;
    return value;
  }

  Result<std::string> read_string() {
    const char* text = read<char*>();
    ITRACE_CHECK(spend(::strnlen(text, kMaxRequestBytes + 1)));
    return text;
  }

  Result<> spend(std::size_t bytes) {
    spent_ += bytes;
    if (spent_ <= kMaxRequestBytes) return {};
    return fail(EFBIG, "the request is larger than " + format_size(kMaxRequestBytes));
  }

  sdbus::Message& from_;
  Proto& request_;
  const google::protobuf::Reflection& set_;
  std::size_t spent_ = 0;
};

}  // namespace

Result<> read_request(sdbus::Message& from, const BusArguments& arguments, Proto& request) {
  RequestReader reader{from, request};
  try {
    for (const BusArgument& argument : arguments) {
      ITRACE_CHECK(argument.signature == "a{sv}" ? reader.read_dictionary()
                                                 : reader.read_field(argument.name));
    }
  } catch (const sdbus::Error& error) {
    return fail(EINVAL, error.getMessage());
  }
  return {};
}

void write_response(sdbus::Message& to, const BusArguments& arguments, const Proto& response) {
  for (const BusArgument& argument : arguments) {
    if (argument.signature == "a{sv}") {
      write_dictionary(to, response);
    } else {
      write_field(to, response, *response.GetDescriptor()->FindFieldByName(argument.name));
    }
  }
}

}  // namespace itrace::api
