itrace_folder(
  USES daemon/bpf daemon/bugs daemon/capture daemon/config daemon/loop daemon/privacy daemon/process daemon/rings
       daemon/snapshot daemon/state lib/base lib/probe lib/snapshot
  LINKS proto_recorder)
