itrace_folder(USES daemon/loop lib/base LINKS proto_analyst)
