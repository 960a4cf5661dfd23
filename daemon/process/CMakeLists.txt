itrace_folder(
  USES daemon/bpf daemon/code daemon/loop daemon/rings daemon/state lib/base lib/perf lib/probe
       lib/snapshot
  LINKS nlohmann_json::nlohmann_json proto_state)
