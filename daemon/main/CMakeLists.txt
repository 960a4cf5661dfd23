itrace_folder(PROGRAM itraced
  USES daemon/api daemon/recorder daemon/store daemon/tables lib/base
  LINKS CLI11::CLI11 PkgConfig::SYSTEMD)
add_dependencies(itraced itraced-analyst itraced-keeper itraced-saver)
