itrace_folder(COLD USES lib/analysis lib/base lib/recording LINKS proto_recorder proto_report)
