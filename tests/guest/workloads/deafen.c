// Usage: deafen TRACEPOINT_ID. Attaches a BPF program that returns 0, as some profilers do, and so
// hides the tracepoint from every perf event. Prints a line, and stays until it is killed.
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                  {.code = BPF_JMP | BPF_EXIT}};
  static union bpf_attr program;
  program.prog_type = BPF_PROG_TYPE_TRACEPOINT;
  program.insn_cnt = 2;
  program.insns = (uintptr_t)code;
  program.license = (uintptr_t) "GPL";
  struct perf_event_attr attr = {
      .type = PERF_TYPE_TRACEPOINT, .size = sizeof attr, .config = strtoul(argv[1], NULL, 10)};
  const int event = (int)syscall(SYS_perf_event_open, &attr, -1, 0, -1, 0);
  if (ioctl(event, PERF_EVENT_IOC_SET_BPF,
            syscall(SYS_bpf, BPF_PROG_LOAD, &program, sizeof program)) != 0) {
    perror("deafen");
    return 1;
  }
  puts("attached");
  fflush(stdout);
  pause();
  return 0;
}
