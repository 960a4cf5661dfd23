itrace_folder(COLD
  USES client/itracectl/connection client/itracectl/text lib/base
       lib/probe lib/pt lib/recording/readers lib/snapshot lib/symbols lib/unwind
  LINKS proto_doctor)
