find_library(IPT_LIBRARY ipt REQUIRED)
itrace_library(itrace_capture
  SOURCES capture.cc clock.cc event.cc group.cc layout.cc losses.cc machine.cc plan.cc poller.cc
          psb.cc pt_pmu.cc record.cc ring.cc ring_set.cc rota.cc
  USES itrace_loop itrace_proto_state ${IPT_LIBRARY})
