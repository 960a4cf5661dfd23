itrace_folder(
  USES daemon/api/service daemon/bpf daemon/bugs daemon/capture daemon/courier daemon/history daemon/privacy daemon/rings daemon/snapshot
       daemon/sources/pt daemon/sources/runtimes daemon/sources/waits daemon/status
       daemon/store daemon/tables daemon/triggers lib/base lib/probe)
