itrace_folder(
  USES daemon/helper daemon/loop daemon/process daemon/rings daemon/store daemon/privacy lib/base lib/perf lib/snapshot
  HEADERS daemon/bpf
  LINKS proto_analyst)
