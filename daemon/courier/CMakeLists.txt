itrace_folder(COLD
  USES daemon/bugs daemon/config daemon/helper daemon/loop daemon/rings daemon/store lib/base lib/snapshot
  LINKS proto_analyst proto_courier)
