itrace_folder(USES lib/base LINKS ${LIBIPT} PkgConfig::LIBDW)
