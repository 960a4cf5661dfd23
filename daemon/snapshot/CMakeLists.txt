itrace_folder(
  USES daemon/capture daemon/code/fetcher daemon/loop daemon/privacy daemon/process daemon/rings daemon/store
       lib/arch/x86 lib/base lib/perf lib/probe lib/snapshot
  HEADERS daemon/bpf
  LINKS proto_details proto_snapshot)
