itrace_folder(COLD
  USES client/itracectl/connection client/itracectl/text lib/analysis lib/base lib/debugger lib/export
       lib/past lib/recording lib/recording/readers lib/redact lib/runtimes lib/snapshot lib/symbols
  LINKS proto_doctor)
