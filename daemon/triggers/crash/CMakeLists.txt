itrace_folder(USES daemon/loop daemon/process daemon/triggers lib/base LINKS proto_recorder)
