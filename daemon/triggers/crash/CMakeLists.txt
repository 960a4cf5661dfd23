itrace_folder(USES daemon/capture daemon/loop daemon/process daemon/triggers lib/base LINKS proto_recorder)
