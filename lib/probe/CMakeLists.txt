itrace_folder(USES lib/arch/x86 lib/base lib/perf LINKS proto_snapshot)
