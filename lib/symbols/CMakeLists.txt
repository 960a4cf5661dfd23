itrace_folder(USES lib/arch/x86 lib/base lib/recording LINKS ${LIBIBERTY} PkgConfig::LIBDW PkgConfig::ZSTD)
