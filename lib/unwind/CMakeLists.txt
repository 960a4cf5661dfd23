itrace_folder(USES lib/arch/x86 lib/base lib/recording lib/symbols LINKS proto_details)
