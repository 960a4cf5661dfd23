itrace_folder(COLD PROGRAM itraced-courier
  USES daemon/helper/child lib/base lib/bucket lib/http lib/snapshot
  LINKS proto_courier)
# lib/http loads it by name. This tells the package and the image that it is needed.
target_link_options(itraced-courier PRIVATE LINKER:--push-state,--no-as-needed,-lcurl,--pop-state)
