itrace_folder(USES lib/base lib/snapshot LINKS PkgConfig::TOML)
