itrace_folder(PROGRAM itraced-analyst
  USES lib/analysis lib/base lib/recording lib/recording/readers lib/symbols lib/unwind
  HEADERS daemon/analyst
  LINKS PkgConfig::SECCOMP proto_analyst proto_history)
