itrace_folder(COLD USES lib/base LINKS PkgConfig::CURL)
