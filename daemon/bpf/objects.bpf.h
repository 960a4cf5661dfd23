// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What a thread waits on, by the arguments of its system call.
#pragma once

#include <asm/unistd_64.h>

#include "daemon/bpf/sleepers.bpf.h"

typedef struct {
  void* net;
} KERNEL_TYPE possible_net_t;

struct in6_addr {
  __u8 bytes[16];
};

struct sock_common {
  __u32 skc_daddr;
  __u32 skc_rcv_saddr;
  __u16 skc_dport;
  __u16 skc_num;
  unsigned short skc_family;
  unsigned char skc_state;
  possible_net_t skc_net;
  struct in6_addr skc_v6_daddr;
} KERNEL_TYPE;

struct sock {
  struct sock_common __sk_common;
} KERNEL_TYPE;

struct socket {
  struct sock* sk;
} KERNEL_TYPE;

struct unix_sock {
  void* addr;
  struct sock* peer;
} KERNEL_TYPE;

enum { kFileType = 0170000, kPipeType = 0010000, kSocketType = 0140000, kReadable = 1 };
enum { kUnix = 1, kInet = 2, kInet6 = 10, kListening = 10 };

static __always_inline __u64 endpoint(__u32 address, __u16 port) {
  return mix((__u64)address << 16 | port, 2);
}

// Sets the object's keys, and gives that of the file itself. Zero if it has no other end.
VERIFIED_ONCE __u64 describe_end(__u64 file_address, struct wait_object* out) {
  enum { kFirstEphemeralPort = 32768, kLoopback = 127 };
  struct file* file = (struct file*)file_address;
  if (!out) return 0;
  const __u32 type = BPF_CORE_READ(file, f_inode, i_mode) & kFileType;
  if (type == kPipeType) {
    const __u64 own =
        (__u64)BPF_CORE_READ(file, f_inode) | (BPF_CORE_READ(file, f_mode) & kReadable);
    out->kind = kOnPipe;
    out->peer_key = own ^ kReadable;
    return own;
  }
  if (type != kSocketType) return 0;
  struct socket* socket = BPF_CORE_READ(file, private_data);
  struct sock* sock = BPF_CORE_READ(socket, sk);
  const int listens = BPF_CORE_READ(sock, __sk_common.skc_state) == kListening;
  out->kind = kOnSocket;
  out->family = BPF_CORE_READ(sock, __sk_common.skc_family);
  if (out->family == kUnix && bpf_core_type_exists(struct unix_sock)) {
    // An accepted socket shares its name with the one that listens.
    const __u64 name = (__u64)BPF_CORE_READ((struct unix_sock*)sock, addr);
    struct unix_sock* peer = (struct unix_sock*)BPF_CORE_READ((struct unix_sock*)sock, peer);
    out->peer_key = (__u64)peer;
    if (!name) out->listener_key = (__u64)BPF_CORE_READ(peer, addr);
    out->is_client = out->listener_key != 0;
    return listens ? name : (__u64)sock;
  }
  if (out->family != kInet && out->family != kInet6) return 0;
  const __u32 local = BPF_CORE_READ(sock, __sk_common.skc_rcv_saddr);
  const __u32 remote = BPF_CORE_READ(sock, __sk_common.skc_daddr);
  const __u16 port = BPF_CORE_READ(sock, __sk_common.skc_num);
  const __u64 network = (__u64)BPF_CORE_READ(sock, __sk_common.skc_net.net);
  if (listens) return mix(network, port);
  out->remote_port = __builtin_bswap16(BPF_CORE_READ(sock, __sk_common.skc_dport));
  if (!out->remote_port) return 0;
  if (out->family == kInet6 && bpf_core_field_exists(sock->__sk_common.skc_v6_daddr)) {
    bpf_core_read(out->remote_address, 16, &sock->__sk_common.skc_v6_daddr);
  } else {
    __builtin_memcpy(out->remote_address, &remote, sizeof remote);
  }
  out->is_client = port >= kFirstEphemeralPort && out->remote_port < kFirstEphemeralPort;
  // Every network namespace has the same loopback addresses.
  const __u64 scope = local == remote || (remote & 255) == kLoopback ? network : 0;
  if (scope) out->listener_key = mix(network, out->remote_port);
  out->peer_key = mix(endpoint(remote, out->remote_port) * 3 + endpoint(local, port), scope);
  return mix(endpoint(local, port) * 3 + endpoint(remote, out->remote_port), scope);
}

VERIFIED_ONCE int describe_descriptor(__u64 files, __u32 fd, struct wait_object* out) {
  struct fdtable* table = BPF_CORE_READ((struct files_struct*)files, fdt);
  if (!out || fd >= BPF_CORE_READ(table, max_fds)) return 0;
  struct file* file = (struct file*)kernel_word((__u64)BPF_CORE_READ(table, fd) + 8ULL * fd);
  if (!file) return 0;
  out->kind = kOnFile;
  describe_end((__u64)file, out);
  if (out->kind != kOnFile) return 0;
  struct dentry* entry = BPF_CORE_READ(file, f_path.dentry);
  for (int level = 0; level < 3; ++level) {
    struct dentry* parent = BPF_CORE_READ(entry, d_parent);
    if (level != 0 && parent == entry) break;
    bpf_probe_read_kernel_str(out->names[level], sizeof out->names[level],
                              BPF_CORE_READ(entry, d_name.name));
    if (parent == entry) break;
    entry = parent;
  }
  return 0;
}

enum { kFutexWait = 0, kFutexLockPi = 6, kFutexWaitBits = 9, kFutexLockPi2 = 13 };
enum { kFutexCommand = 127, kFutexPrivate = 128, kFutexTid = 0x3fffffff };

// Such a futex has its owner's id in it.
static __always_inline int is_owned_futex(const struct last_registers* call) {
  const __u32 command = call->si & kFutexCommand;
  return command == kFutexLockPi || command == kFutexLockPi2 ||
         (command == kFutexWait && (__u32)call->dx >> 30 == 2);
}

// A contended lock of glibc, Rust and others has the value 2. glibc's condition variables may too,
// but those name the real-time clock, or have a timeout.
static __always_inline int waits_for_lock(const struct last_registers* call) {
  enum { kSetLockWait = 7, kSetOpenFileLockWait = 38 };
  const __u32 command = (__u32)call->si & ~(__u32)kFutexPrivate;
  if (call->cs != kCode64) return 0;
  if (call->system_call == __NR_fcntl)
    return (__u32)call->si == kSetLockWait || (__u32)call->si == kSetOpenFileLockWait;
  if (call->system_call != __NR_futex) return call->system_call == __NR_flock;
  return is_owned_futex(call) ||
         ((__u32)call->dx == 2 &&
          (command == kFutexWait || (command == kFutexWaitBits && call->r10 == 0)));
}

// The first 20 bytes at a system call's first argument.
struct pointee {
  __u32 words[5];
};

static __always_inline int owner_of(const struct last_registers* call,
                                    const struct pointee* mutex) {
  enum { kMuslBusy = 16, kMostUsers = 65536, kKinds = 1024 };
  const __u32 tid = mutex->words[0] & kFutexTid;
  if (is_owned_futex(call)) return tid != kMuslBusy ? (int)tid : 0;
  // glibc's: the lock, a count, the owner, the users and the kind.
  const int fits =
      mutex->words[0] == 2 && mutex->words[3] - 1 < kMostUsers && mutex->words[4] < kKinds;
  return fits ? (int)mutex->words[2] : 0;
}

// `out` must be zeroed.
VERIFIED_ONCE int describe_object(const struct last_registers* call, const struct pointee* pointee,
                                  __u64 files, struct wait_object* out) {
  if (!call || !pointee || !out || call->cs != kCode64) return 0;
  out->is_lock = (__u8)waits_for_lock(call);
  switch (call->system_call) {
    case __NR_futex:
      out->kind = kOnFutex;
      out->address = call->di;
      out->has_timeout = call->r10 != 0;
      out->is_shared = !(call->si & kFutexPrivate);
      if (out->is_lock) out->owner = owner_of(call, pointee);
      return 0;
    case __NR_poll:
    case __NR_ppoll:
      return call->si == 1 ? describe_descriptor(files, pointee->words[0], out) : 0;
    case __NR_flock:
    case __NR_fcntl:
      describe_descriptor(files, (__u32)call->di, out);
      if (out->is_lock) out->kind = kOnFileLock;
      return 0;
    case __NR_read:
    case __NR_readv:
    case __NR_pread64:
    case __NR_preadv:
    case __NR_preadv2:
    case __NR_write:
    case __NR_writev:
    case __NR_pwrite64:
    case __NR_pwritev:
    case __NR_pwritev2:
    case __NR_recvfrom:
    case __NR_recvmsg:
    case __NR_recvmmsg:
    case __NR_sendto:
    case __NR_sendmsg:
    case __NR_sendmmsg:
    case __NR_sendfile:
    case __NR_connect:
    case __NR_accept:
    case __NR_accept4:
    case __NR_fsync:
    case __NR_fdatasync:
    case __NR_syncfs:
    case __NR_sync_file_range:
    case __NR_fallocate:
    case __NR_ftruncate:
    case __NR_getdents64:
    case __NR_ioctl:
      return describe_descriptor(files, (__u32)call->di, out);
    default:
      return 0;
  }
}
