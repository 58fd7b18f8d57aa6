"""The system calls that a sandboxed executor may make. Landlock guards files; this guards the
network, other processes, and the changes to a file that Landlock does not see."""

import ctypes
import errno
import fcntl
import os
import socket
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# With no setsid or setpgid, whatever the executor starts stays in its group and dies with it.
_ALLOWED = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek sendfile
    copy_file_range open openat creat close close_range dup dup2 dup3 pipe pipe2 fcntl ioctl flock
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir umask mkdir mkdirat rmdir unlink unlinkat mknod mknodat
    rename renameat renameat2 link linkat symlink symlinkat ftruncate fallocate fsync fdatasync
    fadvise64 readahead
    brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall
    mbind get_mempolicy set_mempolicy membarrier memfd_create pkey_alloc pkey_free pkey_mprotect
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd eventfd2 signalfd signalfd4 timerfd_create timerfd_settime timerfd_gettime
    futex futex_waitv nanosleep clock_nanosleep pause restart_syscall
    clock_gettime clock_getres gettimeofday time times alarm getitimer setitimer
    timer_create timer_settime timer_gettime timer_getoverrun timer_delete
    clone fork vfork execve execveat exit exit_group wait4 waitid set_tid_address set_robust_list
    rseq prctl arch_prctl personality getrlimit setrlimit prlimit64 getrusage getrandom uname
    sysinfo getcpu getpid getppid gettid getpgrp getuid geteuid getgid getegid getresuid getresgid
    getgroups capget getpriority sched_yield sched_getaffinity sched_getparam sched_getscheduler
    sched_getattr sched_get_priority_max sched_get_priority_min
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack
    socket socketpair connect bind listen accept accept4 shutdown getsockname getpeername getsockopt
    setsockopt sendto sendmsg recvfrom recvmsg
"""
_SIGNALLING = "kill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
# These could reach any file or process of the worker's user. Linkers and drivers give up when they
# fail, and need nothing of what they do, so they succeed without effect.
_WITHOUT_EFFECT = """
    chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat utimensat setpriority
"""
_ON_THREADS = "sched_setaffinity sched_setparam sched_setscheduler sched_setattr"

_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_DIFFERS, _MASKED_EQUALS = 1, 7
_INT = 0xFFFFFFFF
_SOCKET_TYPE = 0xF
_CLONE_NEWUSER = 0x10000000
_F_SETOWN_EX = 15
# FIOSETOWN and SIOCSPGRP aim signals; FS_IOC_SETFLAGS, FSSETXATTR and ENABLE_VERITY change a file.
_REFUSED_IOCTLS = (0x8901, 0x8902, 0x40086602, 0x401C5820, 0x40806685)


class _Condition(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("comparison", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


class _Rule(NamedTuple):
    action: int
    calls: str
    condition: _Condition | None = None


def restrict_calls() -> None:
    """A call must pass both filters. Any other looks as if this Linux did not have it."""
    _load(_ALLOW, _exceptions())
    every = " ".join((_ALLOWED, _SIGNALLING, _WITHOUT_EFFECT, _ON_THREADS))
    _load(_FAIL_WITH | errno.ENOSYS, [_Rule(_ALLOW, every)])


def _exceptions() -> Iterator[_Rule]:
    refuse, pretend = _FAIL_WITH | errno.EPERM, _FAIL_WITH
    yield _Rule(pretend, _WITHOUT_EFFECT)
    yield _Rule(pretend, _ON_THREADS, _Condition(0, _DIFFERS, 0))
    yield _Rule(refuse, _SIGNALLING, _Condition(0, _DIFFERS, os.getpid()))
    yield _Rule(refuse, "prlimit64", _Condition(0, _DIFFERS, 0))
    yield _Rule(refuse, "clone", _Condition(0, _MASKED_EQUALS, _CLONE_NEWUSER, _CLONE_NEWUSER))
    for command in (fcntl.F_SETOWN, _F_SETOWN_EX, fcntl.F_SETLEASE, fcntl.F_NOTIFY):
        yield _Rule(refuse, "fcntl", _Condition(1, _MASKED_EQUALS, _INT, command))
    for request in _REFUSED_IOCTLS:
        yield _Rule(refuse, "ioctl", _Condition(1, _MASKED_EQUALS, _INT, request))
    # CUDA does not start without a local socket to listen on. It gets none that can reach out.
    yield _Rule(refuse, "socket socketpair", _Condition(0, _DIFFERS, socket.AF_UNIX))
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        yield _Rule(refuse, "socket socketpair", _Condition(1, _MASKED_EQUALS, _SOCKET_TYPE, kind))
    yield _Rule(_FAIL_WITH | errno.ENOENT, "connect")
    # Before Linux 6.2, Landlock lets a file be emptied by an open that does not ask to write.
    for call, argument in (("open", 1), ("openat", 2)):
        for mode in (os.O_RDONLY, os.O_ACCMODE):
            flags = (os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC)
            yield _Rule(refuse, call, _Condition(argument, _MASKED_EQUALS, *flags))


def _load(default: int, rules: Iterable[_Rule]) -> None:
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(seccomp.seccomp_init(default))
    for action, calls, condition in rules:
        conditions = (1, ctypes.byref(condition)) if condition else (0, None)
        for name in calls.split():
            # Negative for a call that this architecture does not have.
            if (number := seccomp.seccomp_syscall_resolve_name(name.encode())) >= 0:
                _check(seccomp.seccomp_rule_add_array(context, action, number, *conditions))
    _check(seccomp.seccomp_load(context))
    seccomp.seccomp_release(context)


def _check(status: int) -> None:
    if status < 0:
        raise OSError(-status, f"seccomp refuses the filter: {os.strerror(-status)}")
