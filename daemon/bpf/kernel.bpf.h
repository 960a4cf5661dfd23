// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The kernel's types, as far as the programs use them. libbpf finds where each field really is.
#pragma once

// clang-format off
#include <linux/bpf.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
// clang-format on

#include "daemon/bpf/last_records.h"

#define KERNEL_TYPE __attribute__((preserve_access_index))
// Keeps the compiler from using a copy of a value whose bounds the verifier has not seen checked.
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))
// A static function is verified anew at each call, and so delays the daemon's start.
#define VERIFIED_ONCE __attribute__((noinline))
// Without the flag the rings would be dropped when the daemon that added them exits.
#define RINGS(name)                              \
  struct {                                       \
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY); \
    __uint(map_flags, BPF_F_PRESERVE_ELEMS);     \
    __uint(key_size, sizeof(int));               \
    __uint(value_size, sizeof(int));             \
  } name SEC(".maps")

#define MAP(name, kind, count, key_type, value_type) \
  struct {                                           \
    __uint(type, kind);                              \
    __uint(max_entries, count);                      \
    __type(key, key_type);                           \
    __type(value, value_type);                       \
  } name SEC(".maps")

enum { kDefault = 0, kIgnore = 1 };
// The code segment of a 64-bit program, and what perf adds to each record.
enum { kCode64 = 0x33, kSampleBytes = 48 };
enum { kNever = 0, kOwner = 1, kRoot = 2 };
enum { kExiting = 4, kKernelThread = 0x00200000, kDumpableBits = 3, kDumpsPrivateMemory = 1 << 2 };

struct super_block {
  __u32 s_dev;
  unsigned long s_magic;
} KERNEL_TYPE;

struct inode {
  struct super_block* i_sb;
  unsigned long i_ino;
  unsigned int i_nlink;
  unsigned short i_mode;
  long long i_size;
  __u32 i_generation;
} KERNEL_TYPE;

struct address_space {
  struct inode* host;
} KERNEL_TYPE;

struct qstr {
  const unsigned char* name;
} KERNEL_TYPE;

struct dentry {
  struct qstr d_name;
  struct dentry* d_parent;
} KERNEL_TYPE;

struct path {
  struct dentry* dentry;
} KERNEL_TYPE;

struct file {
  struct path f_path;
  struct inode* f_inode;
  struct address_space* f_mapping;
  unsigned int f_mode;
  void* private_data;
} KERNEL_TYPE;

struct maple_tree {
  void* ma_root;
} KERNEL_TYPE;

typedef struct {
  void* vdso;
} KERNEL_TYPE mm_context_t;

typedef struct {
  int counter;
} KERNEL_TYPE atomic_t;

typedef struct {
  long long counter;
} KERNEL_TYPE atomic64_t;

struct rw_semaphore {
  atomic64_t count;
} KERNEL_TYPE;

struct mm_struct {
  unsigned long flags;
  struct maple_tree mm_mt;
  struct rw_semaphore mmap_lock;
  unsigned long start_stack;
  unsigned long arg_start;
  unsigned long arg_end;
  unsigned long env_end;
  struct file* exe_file;
  mm_context_t context;
} KERNEL_TYPE;

struct vm_area_struct {
  unsigned long vm_start;
  unsigned long vm_end;
  unsigned long vm_flags;
  unsigned long vm_pgoff;
  struct mm_struct* vm_mm;
  struct file* vm_file;
  void* anon_vma;
} KERNEL_TYPE;

// From Linux 6.18 the flags are a bitmap.
typedef struct {
  unsigned long __mm_flags[1];
} KERNEL_TYPE mm_flags_t;

struct mm_struct___bitmap {
  mm_flags_t flags;
} KERNEL_TYPE;

enum task_dumpable { TASK_DUMPABLE_OFF };

// Later kernels keep it here, and not in the flags.
struct task_exec_state {
  enum task_dumpable dumpable;
} KERNEL_TYPE;

typedef struct {
  __u32 val;
} KERNEL_TYPE kuid_t;

struct cred {
  kuid_t euid;
} KERNEL_TYPE;

enum { kGroupExit = 4 };  // Among its flags.

struct signal_struct {
  unsigned int flags;
  int nr_threads;
  atomic_t live;
  int group_exit_code;
} KERNEL_TYPE;

struct thread_struct {
  unsigned long fsbase;
  unsigned long error_code;
} KERNEL_TYPE;

typedef struct {
  unsigned long sig[1];
} KERNEL_TYPE sigset_t;

struct cfs_rq {
  int throttle_count;
} KERNEL_TYPE;

struct sched_entity {
  struct cfs_rq* cfs_rq;
} KERNEL_TYPE;

struct fdtable {
  unsigned int max_fds;
  struct file** fd;
} KERNEL_TYPE;

struct files_struct {
  struct fdtable* fdt;
} KERNEL_TYPE;

struct upid {
  int nr;
  void* ns;
} KERNEL_TYPE;

struct pid {
  unsigned int level;
  struct upid numbers[1];
} KERNEL_TYPE;

struct kernfs_node {
  __u64 id;
} KERNEL_TYPE;

struct cgroup {
  struct kernfs_node* kn;
} KERNEL_TYPE;

struct css_set {
  struct cgroup* dfl_cgrp;
} KERNEL_TYPE;

struct task_struct {
  unsigned int flags;
  int pid;
  int tgid;
  int exit_code;
  char comm[16];
  struct mm_struct* mm;
  struct task_exec_state* exec_state;
  struct task_struct* group_leader;
  struct task_struct* real_parent;
  const struct cred* real_cred;
  struct signal_struct* signal;
  sigset_t blocked;
  unsigned long sas_ss_sp;
  unsigned long sas_ss_size;
  __u64 start_time;
  __u64 self_exec_id;
  struct thread_struct thread;
  unsigned int __state;
  int on_cpu;
  unsigned int in_iowait : 1;
  unsigned long nvcsw;
  unsigned long nivcsw;
  struct sched_entity se;
  struct files_struct* files;
  struct pid* thread_pid;
  int* clear_child_tid;
  struct css_set* cgroups;
} KERNEL_TYPE;

struct hrtimer {
  void* base;
} KERNEL_TYPE;

struct hw_perf_event {
  struct hrtimer hrtimer;
  __u64 sample_period;
} KERNEL_TYPE;

// These two have the layout that programs know.
struct signal_info {
  int signal;
  int error;
  int code;
  __u64 address;
  int system_call;
  __u32 architecture;
};

struct signal_action {
  unsigned long handler;
  unsigned long flags;
};

static __always_inline void* entry_of(void* array, __u32 index) {
  return bpf_map_lookup_elem(array, &index);
}

static __always_inline __u64 mix(__u64 a, __u64 b) {
  const __u64 product = (a ^ b) * 0x9e3779b97f4a7c15ULL;
  return product ^ product >> 29;
}

// The address alone would soon be that of a new cgroup, and the id alone knows nothing of cgroup
// v1.
static __always_inline __u64 service_of(struct task_struct* task) {
  struct css_set* cgroups = BPF_CORE_READ(task, cgroups);
  return mix(mix((__u64)cgroups, 1), BPF_CORE_READ(cgroups, dfl_cgrp, kn, id));
}

// SIGQUIT to SIGFPE, SIGSEGV, SIGXCPU, SIGXFSZ and SIGSYS.
static __always_inline int dumps_core(__u64 signal) {
  return signal < 32 && (0x830009f8 >> signal & 1);
}

// SIGILL to SIGFPE, SIGSEGV and SIGSYS.
static __always_inline int is_fault(__u64 signal) {
  return signal < 32 && (0x800009f0 >> signal & 1);
}

static __always_inline unsigned long flags_of(struct mm_struct* mm) {
  if (bpf_core_field_exists(mm->flags)) return BPF_CORE_READ(mm, flags);
  return BPF_CORE_READ((struct mm_struct___bitmap*)mm, flags.__mm_flags[0]);
}

// This runs at each switch, where flags_of() would be too slow.
static __always_inline unsigned long quick_flags_of(struct mm_struct* mm) {
  if (bpf_core_field_exists(mm->flags)) return mm->flags;
  return ((struct mm_struct___bitmap*)mm)->flags.__mm_flags[0];
}

static __always_inline __u32 dumpable_of(struct task_struct* task) {
  if (bpf_core_field_exists(task->exec_state)) return task->exec_state->dumpable;
  return quick_flags_of(task->mm) & kDumpableBits;
}

static __always_inline __u32 stacks_dumpable(struct task_struct* task) {
  return quick_flags_of(task->mm) & kDumpsPrivateMemory ? dumpable_of(task) : kNever;
}

// Zero if it cannot be read.
static __always_inline __u64 kernel_word(__u64 address) {
  __u64 word = 0;
  bpf_probe_read_kernel(&word, sizeof word, (void*)address);
  return word;
}

// The field is an int in some kernels and a byte in others.
static __always_inline int is_on_cpu(struct task_struct* task) {
  return BPF_CORE_READ_BITFIELD(task, on_cpu) != 0;
}

// If the timer is no perf event's, this is whatever lies behind it.
static __always_inline __u64 period_of_timer(__u64 timer) {
  struct hw_perf_event* event = 0;
  event = (struct hw_perf_event*)(timer - bpf_core_field_offset(event->hrtimer));
  return BPF_CORE_READ(event, sample_period);
}

#define USER_REGISTER(task, name) \
  kernel_word((__u64)bpf_task_pt_regs(task) + __builtin_offsetof(struct last_registers, name))

static __always_inline __u64 user_word(__u64 address) {
  __u64 word = 0;
  bpf_probe_read_user(&word, sizeof word, (void*)address);
  return word;
}

static __always_inline void read_registers(struct task_struct* task, void* out, __u32 size) {
  bpf_probe_read_kernel(out, size, (void*)bpf_task_pt_regs(task));
}

// Whether the current task is sending a signal, by the arguments of signal_generate. No siginfo
// means "as by kill", and is what kill() itself passes in Linux 7.3. So does the kernel for
// SIGXFSZ.
static __always_inline int is_sent_by_process(struct bpf_raw_tracepoint_args* context) {
  enum { kByKill = 0, kByQueue = -1, kByThreadKill = -6, kFileTooLarge = 25 };
  if (!context->args[1])
    return context->args[0] != kFileTooLarge || context->args[2] != bpf_get_current_task();
  struct signal_info info = {};
  return !bpf_probe_read_kernel(&info, sizeof info, (void*)context->args[1]) &&
         (info.code == kByKill || info.code == kByQueue || info.code == kByThreadKill);
}

static __always_inline struct last_sender current_sender(void) {
  struct task_struct* task = bpf_get_current_task_btf();
  struct last_sender sender = {task->tgid, task->pid, (__u32)bpf_get_current_uid_gid(), 0, {}};
  BPF_CORE_READ_STR_INTO(&sender.name, task, group_leader, comm);
  return sender;
}
