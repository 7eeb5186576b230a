"""The file that backs a named mutex. Its path matches CoreCLR's, so the mutex is shared between both runtimes.

A process holds a shared `flock` on each file that it has open, so a file that can be locked exclusively is stale. Files
are created and deleted under a lock on `lock_directory`. Only bootstrap code runs under that lock, since closing a
domain at a safepoint would leave the directory locked for every process.
"""

from typing import Annotated, cast

from domicile.corelib.win32 import Win32Error
from domicile.native.declarations import bootstrap, c_function, native
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    U16,
    U32,
    Embedded,
    Inline,
    Ptr,
    Struct,
    allocate_local_bytes,
    external,
    get_data_pointer,
    take_address,
)
from domicile.runtime.libc import (
    EINTR,
    MAP_FAILED,
    MAP_SHARED,
    PROT_READ,
    PROT_WRITE,
    Mutex,
    close,
    get_errno_pointer,
    gettid,
    mmap,
    munmap,
    pthread_mutex_unlock,
    snprintf,
    strlen,
    strstr,
)
from domicile.runtime.os_services import lock_with_deadline
from domicile.runtime.text import create_string_from_utf16, encode_utf8
from domicile.runtime.threading.waits import ABANDONED, SIGNALLED, TIMED_OUT

CORRUPTED = -1  # A wait result.
_FILE_BYTES, _PATH_BYTES, _NAME_BYTES = 4096, 512, 255
_FORMAT = 0x0100  # A byte for the kind of object, and one for the version.
_GLOBAL, _LOCAL = b"Global\\", b"Local\\"
_NO_OWNER = -1
_PRIVATE, _PUBLIC = 0o700, 0o777
_READ_ONLY, _READ_WRITE, _CREATE = 0o2400000, 0o2400002, 0o300  # The first two with O_CLOEXEC and O_NOFOLLOW.
_LOCK_SHARED, _LOCK_EXCLUSIVE, _LOCK_NONBLOCKING = 1, 2, 4
_SEEK_END = 2
_AT_FDCWD, _AT_NO_FOLLOW, _STATX_UID, _STATX_BYTES, _UID_INDEX = -100, 0x100, 8, 256, 5
_ETIMEDOUT, _EOWNERDEAD = 110, 130


class SharedMutex(Struct):
    """The layout of the memory-mapped content of a named mutex's file."""

    format: U16
    lock: Inline[Mutex]
    owner_process: I32
    owner_thread: int
    is_abandoned: bool


class MutexFile(Struct):
    shared: SharedMutex  # Non-null while the file is open.
    descriptor: int
    mode: int  # The permissions of the directories.
    root: Annotated[Ptr[U8], Embedded(_PATH_BYTES)]
    lock_directory: Annotated[Ptr[U8], Embedded(_PATH_BYTES)]
    directory: Annotated[Ptr[U8], Embedded(_PATH_BYTES)]
    path: Annotated[Ptr[U8], Embedded(_PATH_BYTES)]


@c_function
def open(path: bytes, flags: I32, *mode: object) -> I32:
    external()


@c_function
def flock(file: I32, operation: I32) -> I32:
    external()


@c_function
def ftruncate(file: I32, size: int) -> I32:
    external()


@c_function
def lseek(file: I32, offset: int, origin: I32) -> int:
    external()


@c_function
def mkdir(path: bytes, mode: U32) -> I32:
    external()


@c_function
def chmod(path: bytes, mode: U32) -> I32:
    external()


@c_function
def unlink(path: bytes) -> None:
    external()


@c_function
def rmdir(path: bytes) -> None:
    external()


@c_function
def statx(directory: I32, path: bytes, flags: I32, mask: U32, result: Ptr[U32]) -> I32:
    external()


@c_function
def geteuid() -> U32:
    external()


@c_function
def getpid() -> I32:
    external()


@c_function
def getsid(process: I32) -> I32:
    external()


@c_function
def pthread_mutexattr_settype(attributes: Ptr[int], is_recursive: I32) -> None:
    external()


@c_function
def pthread_mutexattr_setpshared(attributes: Ptr[int], is_shared: I32) -> None:
    external()


@c_function
def pthread_mutexattr_setrobust(attributes: Ptr[int], is_robust: I32) -> None:
    external()


@c_function
def pthread_mutex_init(mutex: Mutex, attributes: Ptr[int]) -> None:
    external()


@c_function
def pthread_mutex_consistent(mutex: Mutex) -> None:
    external()


@native
def build_mutex_paths(file: MutexFile, name: Ptr[U16], is_private: bool) -> int:
    """Fill in the paths of `file` for the mutex `name`, and return a Win32 error code.

    `is_private` restricts the mutex to the current user.
    """
    encoded, text = encode_utf8(create_string_from_utf16(name)), cast(bytes, allocate_local_bytes(_PATH_BYTES))
    snprintf(text, _PATH_BYTES, b"%.*s", len(encoded), get_data_pointer(encoded))
    is_global = strstr(text, _GLOBAL) is text
    start = strlen(_GLOBAL) if is_global else strlen(_LOCAL) if strstr(text, _LOCAL) is text else 0
    file_name = cast(bytes, cast(int, text) + start)
    if len(encoded) == start:
        return Win32Error.INVALID_PARAMETER
    if len(encoded) - start > _NAME_BYTES:
        return Win32Error.NAME_TOO_LONG
    if strstr(file_name, b"/") is not NULL or strstr(file_name, b"\\") is not NULL:
        return Win32Error.INVALID_NAME
    file.mode = _PRIVATE if is_private else _PUBLIC
    snprintf(cast(bytes, file.root), _PATH_BYTES, b"/tmp/.dotnet-uid%u" if is_private else b"/tmp/.dotnet", geteuid())
    snprintf(cast(bytes, file.lock_directory), _PATH_BYTES, b"%s/shm", file.root)
    template = b"%s/global" if is_global else b"%s/session%d"
    snprintf(cast(bytes, file.directory), _PATH_BYTES, template, file.lock_directory, getsid(0))
    snprintf(cast(bytes, file.path), _PATH_BYTES, b"%s/%s", file.directory, file_name)
    return 0


@bootstrap
def _create_directory(path: bytes, mode: int) -> None:
    """Create the directory `path` with `mode`. A failure is detected when the directory is used."""
    if not mkdir(path, mode):
        chmod(path, mode)  # Override the umask.


@bootstrap
def _is_owned_by_user(path: bytes) -> bool:
    status = cast(Ptr[U32], allocate_local_bytes(_STATX_BYTES))
    return not statx(_AT_FDCWD, path, _AT_NO_FOLLOW, _STATX_UID, status) and status[_UID_INDEX] == geteuid()


@bootstrap
def create_directories(file: MutexFile) -> int:
    """Create the root and lock directories of `file`, which are never deleted. Return a Win32 error code."""
    _create_directory(cast(bytes, file.root), file.mode)
    if file.mode == _PRIVATE and not _is_owned_by_user(cast(bytes, file.root)):
        return Win32Error.ACCESS_DENIED
    _create_directory(cast(bytes, file.lock_directory), file.mode)
    return 0


@bootstrap
def acquire_directory_lock(file: MutexFile) -> int:
    """Acquire the lock on the `lock_directory` of `file`, and return a file descriptor, or -1 on failure.

    Closing the descriptor releases the lock.
    """
    lock_descriptor = open(cast(bytes, file.lock_directory), _READ_ONLY)
    while lock_descriptor >= 0 and flock(lock_descriptor, _LOCK_EXCLUSIVE):
        if get_errno_pointer()[0] != EINTR:
            close(lock_descriptor)
            return -1
    return lock_descriptor


@bootstrap
def close_file(file: MutexFile) -> None:
    """Close `file`, and delete it if no other process has it open. The caller holds the directory lock."""
    if file.shared:
        munmap(cast(int, file.shared), _FILE_BYTES)
        file.shared = NULL
    if not flock(file.descriptor, _LOCK_EXCLUSIVE | _LOCK_NONBLOCKING):
        unlink(cast(bytes, file.path))
        rmdir(cast(bytes, file.directory))
    close(file.descriptor)


@bootstrap
def _initialize_shared_mutex(shared: SharedMutex) -> None:
    attributes = 0
    pthread_mutexattr_settype(take_address(attributes), 1)
    pthread_mutexattr_setpshared(take_address(attributes), 1)
    pthread_mutexattr_setrobust(take_address(attributes), 1)
    pthread_mutex_init(shared.lock, take_address(attributes))
    shared.format, shared.owner_process, shared.owner_thread = _FORMAT, _NO_OWNER, _NO_OWNER


@bootstrap
def open_file(file: MutexFile, may_create: bool) -> int:
    """Open and map `file`, creating it if `may_create` allows, and return a Win32 error code.

    `file.shared` is set on success. The caller holds the directory lock.
    """
    path, mode = cast(bytes, file.path), file.mode
    file.descriptor = open(path, _READ_WRITE)
    is_new = file.descriptor < 0 or not flock(file.descriptor, _LOCK_EXCLUSIVE | _LOCK_NONBLOCKING)
    if is_new:
        if file.descriptor >= 0:
            close_file(file)
        if not may_create:
            return Win32Error.NOT_FOUND
        _create_directory(cast(bytes, file.directory), mode)
        file.descriptor = open(path, _READ_WRITE | _CREATE, mode & 0o666)
        if file.descriptor < 0:
            return Win32Error.OPEN_FAILED
        chmod(path, mode & 0o666)
        ftruncate(file.descriptor, _FILE_BYTES)
    address = mmap(0, _FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor, 0)
    file.shared = cast(SharedMutex, 0 if address == MAP_FAILED else address)
    if file.shared and lseek(file.descriptor, 0, _SEEK_END) == _FILE_BYTES:
        if is_new:
            _initialize_shared_mutex(file.shared)
        if file.shared.format == _FORMAT and not flock(file.descriptor, _LOCK_SHARED | _LOCK_NONBLOCKING):
            return 0 if is_new else Win32Error.ALREADY_EXISTS
    close_file(file)
    return Win32Error.INVALID_HANDLE


@bootstrap
def lock_shared_mutex(shared: SharedMutex, deadline: int) -> int:
    """Lock the mutex `shared`, waiting until `deadline` at most, and return the wait result.

    The mutex stays locked until the current thread unlocks it or exits.
    """
    status = lock_with_deadline(shared.lock, deadline)
    if status == _EOWNERDEAD:
        pthread_mutex_consistent(shared.lock)
    elif status:
        return TIMED_OUT if status == _ETIMEDOUT else CORRUPTED
    result = ABANDONED if status or shared.is_abandoned else SIGNALLED
    shared.owner_process, shared.owner_thread, shared.is_abandoned = getpid(), gettid(), False
    return result


@bootstrap
def unlock_shared_mutex(shared: SharedMutex, is_abandoned: bool) -> None:
    shared.owner_process, shared.owner_thread, shared.is_abandoned = _NO_OWNER, _NO_OWNER, is_abandoned
    pthread_mutex_unlock(shared.lock)
