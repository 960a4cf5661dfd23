itrace_folder(USES lib/arch/x86 lib/base lib/past lib/pt lib/recording lib/symbols LINKS proto_snapshot)
