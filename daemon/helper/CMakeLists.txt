itrace_folder(USES daemon/loop lib/base LINKS protobuf::libprotobuf)
