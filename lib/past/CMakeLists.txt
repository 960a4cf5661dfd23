itrace_folder(
  USES lib/arch/x86 lib/base lib/pt lib/recording lib/snapshot lib/symbols lib/unwind
  LINKS proto_snapshot)
