itrace_folder(USES daemon/bpf daemon/triggers lib/base LINKS PkgConfig::BPF)
