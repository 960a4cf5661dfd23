itrace_folder(USES daemon/loop daemon/triggers lib/base LINKS proto_recorder)
