itrace_folder(USES daemon/keeper daemon/loop lib/base LINKS proto_state)
