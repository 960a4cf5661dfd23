#include "daemon/bpf/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <functional>
#include <memory>

#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

alignas(8) constexpr std::uint8_t kDeathWatch[]{
#include "daemon/bpf/death_bytes.h"
};

alignas(8) constexpr std::uint8_t kExecWatch[]{
#include "daemon/bpf/execs_bytes.h"
};

alignas(8) constexpr std::uint8_t kExitWatch[]{
#include "daemon/bpf/exits_bytes.h"
};

alignas(8) constexpr std::uint8_t kSampleWatch[]{
#include "daemon/bpf/samples_bytes.h"
};

int log_libbpf(libbpf_print_level level, const char* format, va_list arguments) {
  if (level != LIBBPF_WARN) return 0;
  std::array<char, 4096> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  log::debug("{}", trim(text.data()));
  return 0;
}

Failure refusal(int cause, std::string_view doing) {
  return fail_errno(cause, doing,
                    cause == EPERM || cause == EACCES
                        ? "grant CAP_BPF and CAP_PERFMON, and allow the system call bpf"
                        : "use a kernel with CONFIG_BPF_EVENTS and CONFIG_DEBUG_INFO_BTF");
}

// What to hold of an object, each with the way to get it once the object is loaded.
std::map<std::string, std::function<int()>> parts_of(bpf_object* object,
                                                     const std::set<std::string>& left_out) {
  const auto copy = [](int fd) { return ::fcntl(fd, F_DUPFD_CLOEXEC, 0); };
  std::map<std::string, std::function<int()>> parts;
  for (bpf_map* map = nullptr; (map = ::bpf_object__next_map(object, map)) != nullptr;) {
    if (!::bpf_map__is_internal(map))
      parts[::bpf_map__name(map)] = [=] { return copy(::bpf_map__fd(map)); };
  }
  for (bpf_program* program = nullptr;
       (program = ::bpf_object__next_program(object, program)) != nullptr;) {
    const std::string name = ::bpf_program__name(program);
    const std::string section = ::bpf_program__section_name(program);
    const std::size_t slash = section.find('/');
    if (left_out.contains(name)) {
      ::bpf_program__set_autoload(program, false);
    } else if (slash == std::string::npos || section.starts_with("iter")) {
      parts[name] = [=] { return copy(::bpf_program__fd(program)); };
    } else if (!section.starts_with("raw_tp")) {
      // One with BTF was given its place when it was loaded.
      parts[name] = [=] { return ::bpf_raw_tracepoint_open(nullptr, ::bpf_program__fd(program)); };
    } else {
      for (const std::string_view place : split(std::string_view{section}.substr(slash + 1), ',')) {
        parts[name + " at " + std::string{place}] = [program, place = std::string{place}] {
          return ::bpf_raw_tracepoint_open(place.c_str(), ::bpf_program__fd(program));
        };
      }
    }
  }
  return parts;
}

}  // namespace

Result<BpfPrograms> BpfPrograms::open(Bytes object, std::uint64_t first_key,
                                      const Descriptors& held,
                                      const std::set<std::string>& left_out) {
  [[maybe_unused]] static const auto replaced = ::libbpf_set_print(log_libbpf);
  const std::unique_ptr<bpf_object, decltype(&::bpf_object__close)> opened{
      ::bpf_object__open_mem(object.data(), object.size(), nullptr), &::bpf_object__close};
  if (!opened) return refusal(errno, "reading a BPF program");
  const auto parts = parts_of(opened.get(), left_out);
  BpfPrograms programs;
  std::uint64_t key = first_key + (std::hash<std::string_view>{}(text_of(object)) >> 16 << 8);
  key += parts.size() << 8;
  for (const auto& [name, get] : parts) programs.keys_[name] = key++;
  const bool running = std::all_of(programs.keys_.begin(), programs.keys_.end(),
                                   [&](const auto& entry) { return held.contains(entry.second); });
  if (!running && ::bpf_object__load(opened.get()) != 0)
    return refusal(errno, "loading a BPF program");
  for (const auto& [name, get] : parts) {
    key = programs.keys_[name];
    UniqueFd fd{running ? ::fcntl(held.at(key).get(), F_DUPFD_CLOEXEC, 0) : get()};
    if (const int cause = errno; !fd) return refusal(cause, "attaching the BPF program " + name);
    programs.descriptors_[key] = std::move(fd);
  }
  return programs;
}

Result<> BpfPrograms::connect(const char* rings, const std::map<int, int>& events) const {
  const int map = fd(rings);
  for (int cpu = 0; cpu < ::libbpf_num_possible_cpus(); ++cpu) {
    const auto event = events.find(cpu);
    if (event == events.end()) {
      ::bpf_map_delete_elem(map, &cpu);
    } else if (::bpf_map_update_elem(map, &cpu, &event->second, BPF_ANY) != 0) {
      return refusal(errno, "giving a BPF program its ring");
    }
  }
  return {};
}

void BpfPrograms::configure(Bytes settings) const {
  constexpr std::uint32_t kOnlyKey = 0;
  ::bpf_map_update_elem(fd("settings"), &kOnlyKey, settings.data(), BPF_ANY);
}

Result<BpfPrograms> open_sample_watch(std::uint64_t first_key,
                                      const BpfPrograms::Descriptors& held) {
  return BpfPrograms::open(kSampleWatch, first_key, held);
}

Result<BpfPrograms> open_death_watch(std::uint64_t first_key,
                                     const BpfPrograms::Descriptors& held) {
  return BpfPrograms::open(kDeathWatch, first_key, held);
}

Result<BpfPrograms> open_exec_watch() { return BpfPrograms::open(kExecWatch, 0, {}); }

Result<BpfPrograms> open_exit_watch() { return BpfPrograms::open(kExitWatch, 0, {}); }

}  // namespace itrace
