itrace_folder(
  USES daemon/config daemon/loop lib/base lib/snapshot
  LINKS proto_recorder proto_snapshot)
