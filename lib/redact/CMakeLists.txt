itrace_folder(COLD
  USES lib/analysis lib/base lib/export lib/perf lib/recording lib/snapshot
  LINKS proto_details proto_history proto_redacted proto_report proto_snapshot)
