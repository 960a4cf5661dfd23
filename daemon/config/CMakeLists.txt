itrace_folder(USES lib/base lib/bucket lib/snapshot LINKS PkgConfig::TOML)
