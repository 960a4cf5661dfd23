itrace_folder(USES lib/base lib/recording lib/symbols lib/unwind LINKS proto_details)
