// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The rings into which execs.bpf.c writes the ids of processes.
#pragma once

// A CPU's ring is at the CPU's number, and that of all CPUs that have none is at kOtherCpus.
enum { kOtherCpus = 512, kExecRingBytes = 4096 };
