itrace_folder(USES daemon/loop daemon/process daemon/rings daemon/snapshot lib/base lib/snapshot
              LINKS PkgConfig::SYSTEMD)
