itrace_folder(
  USES daemon/capture daemon/rings daemon/sources lib/base lib/snapshot
  LINKS proto_recorder)
