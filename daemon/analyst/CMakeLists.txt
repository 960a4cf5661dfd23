itrace_folder(PROGRAM itraced-analyst
  USES daemon/helper/child lib/analysis lib/base lib/recording lib/recording/readers lib/redact
       lib/snapshot lib/symbols lib/unwind
  LINKS PkgConfig::SECCOMP proto_analyst proto_courier proto_history)
