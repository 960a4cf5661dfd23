itrace_folder(
  USES daemon/bpf daemon/config daemon/process daemon/rings lib/arch/x86 lib/base lib/perf
       lib/snapshot
  LINKS proto_recorder proto_snapshot)
