"""The child's irreversible kernel sandbox, entered before it starts a second thread or reads any user code.

Landlock restricts file access, and forbids tracing or signalling other processes. A seccomp filter blocks whole system
calls. Both are specific to x86-64, and are inherited by subprocesses.
"""

import errno
import os
import struct
from array import array
from typing import NamedTuple

from domicile.errors import Error
from domicile.shim import ffi
lazy from domicile.bridge import dirty_pages


class SandboxConfig(NamedTuple):
    parent_pid: int
    denied: tuple[str, ...]  # The denied categories that the kernel enforces.
    readable: tuple[str, ...] = ()  # Used only if "files" is denied.
    writable: tuple[str, ...] = ()
    cache: tuple[str, ...] = ()  # The arguments of `caches.CacheWorkspace`.


_SET_PARENT_DEATH_SIGNAL, _SET_SECCOMP, _SET_NO_NEW_PRIVILEGES, _FILTER_MODE, _SIGKILL = 1, 22, 38, 2, 9
_CAPABILITY_VERSION_3 = 0x20080522
_FILE_AND_PORT_CAPABILITIES = 0x241F  # From CAP_CHOWN to CAP_FSETID, CAP_NET_BIND_SERVICE and CAP_NET_RAW.

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _READ_DIRECTORY, _MAKE_BLOCK_DEVICE, _REFER, _TRUNCATE = 0x2, 0x4, 0x8, 0x800, 0x2000, 0x4000
_EXECUTE, _MAKE_CHARACTER_DEVICE = 0x1, 0x40
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_ALL_RIGHTS = 0x7FFF
_MIN_LANDLOCK_VERSION, _SCOPES_VERSION = 3, 6  # Linux 6.2, which can deny truncation, and 6.12.
_SIGNAL_SCOPE = 2
_RESOLVE_UNIX, _RESOLVE_UNIX_VERSION = 0x10000, 9  # The right to reach a pathname Unix socket, from Linux 7.1.


def _parse_syscall_numbers(text: str) -> tuple[int, ...]:
    return tuple([int(entry.partition("=")[2]) for entry in text.split()])


# No .NET program needs these, and each can escape the sandbox or access another process.
_ALWAYS_DENIED_SYSCALLS = _parse_syscall_numbers("""
    ptrace=101 setpgid=109 setsid=112 uselib=134 personality=135 pivot_root=155 chroot=161 acct=163 mount=165
    umount2=166 swapon=167 swapoff=168 reboot=169 iopl=172 ioperm=173 init_module=175 delete_module=176 kexec_load=246
    add_key=248 request_key=249 keyctl=250 unshare=272 perf_event_open=298 open_by_handle_at=304 setns=308
    process_vm_readv=310 process_vm_writev=311 finit_module=313 kexec_file_load=320 bpf=321 userfaultfd=323
    io_uring_setup=425 open_tree=428 move_mount=429 fsopen=430 fsmount=432 fspick=433 pidfd_getfd=438
    process_madvise=440 mount_setattr=442 process_mrelease=448
""")
_SYSCALLS_BY_CATEGORY = {
    # Landlock does not cover a file's attributes.
    "files": _parse_syscall_numbers("""
        chmod=90 fchmod=91 chown=92 fchown=93 lchown=94 utime=132 setxattr=188 lsetxattr=189 fsetxattr=190
        removexattr=197 lremovexattr=198 fremovexattr=199 utimes=235 inotify_add_watch=254 fchownat=260 futimesat=261
        fchmodat=268 utimensat=280 fanotify_init=300 fchmodat2=452
    """),
    "network": _parse_syscall_numbers("socket=41 connect=42 accept=43 bind=49 listen=50 accept4=288"),
    "processes": _parse_syscall_numbers("""
        shmget=29 shmat=30 shmctl=31 fork=57 vfork=58 execve=59 semget=64 semop=65 semctl=66 msgget=68 msgsnd=69
        msgrcv=70 msgctl=71 tkill=200 semtimedop=220 mq_open=240 mq_unlink=241 ioprio_set=251
        execveat=322 pidfd_send_signal=424 pidfd_open=434
    """),
}
_SIGNAL_SYSCALLS = _parse_syscall_numbers("kill=62 rt_sigqueueinfo=129 tgkill=234 rt_tgsigqueueinfo=297")
_SCHEDULING_SYSCALLS = _parse_syscall_numbers(
    "setpriority=141 sched_setparam=142 sched_setscheduler=144 sched_setaffinity=203 sched_setattr=314"
)
_SETPRIORITY, _IOCTL, _FCNTL = 141, 16, 72
# These select the process that a descriptor signals.
_SET_OWNER_COMMANDS = ((_FCNTL, 8), (_FCNTL, 15), (_IOCTL, 0x8901), (_IOCTL, 0x8902))
# The type and number of each userfaultfd ioctl other than UFFDIO_REGISTER and UFFDIO_UNREGISTER.
_USERFAULT_COMMANDS, _IOCTL_COMMAND_MASK = range(0xAA02, 0xAA09), 0xFFFF
_SOCKETPAIR, _CLONE, _PRCTL, _PRLIMIT, _CLONE3, _MAX_SYSCALL_NUMBER = 53, 56, 157, 302, 435, 462
_CLONE_THREAD, _NEW_NAMESPACES, _SOCKET_TYPE, _STREAM = 0x10000, 0x7E020000, 0xF, 1
_SOCKET, _AF_UNIX = 41, 1

_LOAD, _AND, _IF_EQUAL, _IF_ABOVE, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS, _X86_64 = 0, 4, 16, 0xC000003E
_ALLOW, _FAIL, _KILL = 0x7FFF0000, 0x50000, 0x80000000

# A BPF instruction: opcode, jump offset if true, jump offset if false, operand.
_Instruction = tuple[int, int, int, int]


def _build_errno_return(error_number: int = errno.EPERM) -> _Instruction:
    return _RETURN, 0, 0, _FAIL | error_number


def _build_argument_check(
    syscall_number: int, argument_index: int, value: int, *, mask: int = 0xFFFFFFFF, denies_match: bool = False
) -> list[_Instruction]:
    """Return BPF that fails `syscall_number` unless its argument at `argument_index` equals `value`.

    Only the argument's bits in `mask` are compared. `denies_match` inverts the test.
    """
    return [
        (_LOAD, 0, 0, _NUMBER),
        (_IF_EQUAL, 0, 4, syscall_number),
        (_LOAD, 0, 0, _ARGUMENTS + 8 * argument_index),
        (_AND, 0, 0, mask),
        (_IF_EQUAL, int(not denies_match), int(denies_match), value),
        _build_errno_return(),
    ]


def _build_seccomp_filter(denied: tuple[str, ...]) -> list[_Instruction]:
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _X86_64), (_RETURN, 0, 0, _KILL), (_LOAD, 0, 0, _NUMBER)]
    # The C library falls back on ENOSYS. A filter cannot read the flags of `clone3`, which are in memory.
    program += [(_IF_ABOVE, 1, 0, _MAX_SYSCALL_NUMBER), (_IF_EQUAL, 0, 1, _CLONE3), _build_errno_return(errno.ENOSYS)]
    for syscall_number in (
        *_ALWAYS_DENIED_SYSCALLS,
        *[syscall_number for category in denied for syscall_number in _SYSCALLS_BY_CATEGORY.get(category, ())],
    ):
        program += [(_IF_EQUAL, 0, 1, syscall_number), _build_errno_return()]
    program += _build_argument_check(_PRCTL, 0, _SET_PARENT_DEATH_SIGNAL, denies_match=True)
    program += _build_argument_check(_PRLIMIT, 0, 0) + _build_argument_check(_CLONE, 0, 0, mask=_NEW_NAMESPACES)
    for command in _USERFAULT_COMMANDS:
        program += _build_argument_check(_IOCTL, 1, command, mask=_IOCTL_COMMAND_MASK, denies_match=True)
    # seccomp cannot read a socket address, so without Landlock's right it refuses every unconnected Unix socket.
    denies_unix_sockets = "files" in denied and get_landlock_version() < _RESOLVE_UNIX_VERSION
    if denies_unix_sockets:
        program += _build_argument_check(_SOCKET, 0, _AF_UNIX, denies_match=True)
    if denies_unix_sockets or "network" in denied:  # A datagram socket can send to any address.
        program += _build_argument_check(_SOCKETPAIR, 1, _STREAM, mask=_SOCKET_TYPE)
    if "processes" in denied:
        program += _build_argument_check(_CLONE, 0, _CLONE_THREAD, mask=_CLONE_THREAD)
        program += [
            instruction
            for syscall_number in _SIGNAL_SYSCALLS
            for instruction in _build_argument_check(syscall_number, 0, os.getpid())
        ]
        program += [
            instruction
            for syscall_number in _SCHEDULING_SYSCALLS
            for instruction in _build_argument_check(syscall_number, 0, 0)
        ] + _build_argument_check(_SETPRIORITY, 1, 0)
        program += [
            instruction
            for syscall_number, command in _SET_OWNER_COMMANDS
            for instruction in _build_argument_check(syscall_number, 1, command, denies_match=True)
        ]
    return [*program, (_RETURN, 0, 0, _ALLOW)]


def _check_result(result: int, operation: str) -> int:
    if result & 0x8000_0000:
        raise Error(f"cannot sandbox the domain's process: the system does not allow it to {operation}")
    return result


def get_landlock_version() -> int:
    return max(ffi.call_function("syscall", _CREATE_RULESET, 0, 0, 1), 0)


def can_deny_files() -> bool:
    return get_landlock_version() >= _MIN_LANDLOCK_VERSION


def _add_path_rule(ruleset: int, path: str, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return
    rule = struct.pack("<Qi", rights if os.path.isdir(path) else rights & (_FILE_RIGHTS | _RESOLVE_UNIX), descriptor)
    _check_result(ffi.call_function("syscall", _ADD_RULE, ruleset, 1, rule, 0), f"add a Landlock rule for {path}")
    os.close(descriptor)


def _restrict_files(config: SandboxConfig) -> None:
    """Apply the Landlock ruleset for `config`.

    Any ruleset also blocks access to other processes' memory and environment.
    """
    denies_files, version = "files" in config.denied, get_landlock_version()
    if version < _MIN_LANDLOCK_VERSION and not denies_files:
        return
    all_rights = _ALL_RIGHTS | (_RESOLVE_UNIX if version >= _RESOLVE_UNIX_VERSION else 0)
    handled_rights = all_rights if denies_files else _MAKE_BLOCK_DEVICE | _REFER
    attributes = (
        struct.pack("<3Q", handled_rights, 0, _SIGNAL_SCOPE)
        if version >= _SCOPES_VERSION
        else struct.pack("<Q", handled_rights)
    )
    ruleset = _check_result(
        ffi.call_function("syscall", _CREATE_RULESET, attributes, len(attributes), 0), "use Landlock"
    )
    if not denies_files:
        _add_path_rule(ruleset, "/", _REFER)
    for path in config.readable:
        _add_path_rule(ruleset, path, _READ_FILE | _READ_DIRECTORY | _EXECUTE)
    for path in config.writable:
        _add_path_rule(ruleset, path, all_rights & ~(_EXECUTE | _MAKE_BLOCK_DEVICE | _MAKE_CHARACTER_DEVICE))
    _check_result(ffi.call_function("syscall", _RESTRICT_SELF, ruleset, 0), "use Landlock")
    os.close(ruleset)


def _drop_capabilities(retained_mask: int) -> None:
    """Drop all capabilities except those in `retained_mask`.

    Root's capabilities would let the child raise its resource limits and read other processes' memory.
    """
    header, sets = array("I", [_CAPABILITY_VERSION_3, 0]), array("I", [0] * 6)
    addresses = header.buffer_info()[0], sets.buffer_info()[0]
    _check_result(ffi.call_function("capget", *addresses), "read its capabilities")
    sets[:] = array("I", [capability_set & retained_mask for capability_set in sets[:3]] + [0] * 3)
    _check_result(ffi.call_function("capset", *addresses), "drop its capabilities")


def enter_sandbox(config: SandboxConfig) -> None:
    _drop_capabilities(0 if config.denied else _FILE_AND_PORT_CAPABILITIES)
    ffi.call_function("prctl", _SET_PARENT_DEATH_SIGNAL, _SIGKILL, 0, 0, 0)
    if os.getppid() != config.parent_pid:  # The parent has already exited.
        os._exit(0)
    _check_result(ffi.call_function("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0), "set no_new_privs")
    # Both cover only this process. Without capabilities, the pagemap hides physical addresses.
    dirty_pages.open_descriptors()
    _restrict_files(config)
    program = _build_seccomp_filter(config.denied)
    code = array("B", b"".join([struct.pack("<HBBI", *instruction) for instruction in program]))
    filter_program = struct.pack("HP", len(program), code.buffer_info()[0])
    _check_result(
        ffi.call_function("prctl", _SET_SECCOMP, _FILTER_MODE, filter_program, 0, 0), "install a seccomp filter"
    )
