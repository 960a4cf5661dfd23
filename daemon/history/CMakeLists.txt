itrace_folder(
  USES daemon/helper daemon/capture daemon/code daemon/config daemon/loop daemon/privacy daemon/process
       daemon/rings daemon/snapshot daemon/store lib/base lib/perf lib/probe lib/snapshot
  HEADERS daemon/bpf
  LINKS PkgConfig::ZSTD proto_analyst proto_history)
