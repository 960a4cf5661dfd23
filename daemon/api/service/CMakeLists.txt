itrace_folder(COLD
  USES daemon/config daemon/loop daemon/store lib/base lib/snapshot
  LINKS OpenSSL::Crypto proto_recorder proto_snapshot)
