"""Declarations of the C library functions that several runtime modules use."""

from typing import Annotated, NoReturn

from domicile.native.declarations import bootstrap, c_function
from domicile.native.primitives import I32, U32, Embedded, Ptr, Struct, external

STANDARD_ERROR = 2
EINTR = 4
PROT_READ, PROT_WRITE, PROT_EXEC = 0x1, 0x2, 0x4
MAP_SHARED, MAP_PRIVATE, MAP_FIXED, MAP_ANONYMOUS, MAP_GROWSDOWN, MAP_NORESERVE = 0x1, 0x2, 0x10, 0x20, 0x100, 0x4000
MAP_FAILED = -1


class Mutex(Struct):
    """A `pthread_mutex_t`, which is ready for use when zeroed."""

    storage: Annotated[Ptr[int], Embedded(5)]


@c_function
def __errno_location() -> Ptr[I32]:
    external()


@c_function
def memfd_create(name: bytes, flags: U32) -> I32:
    external()


@c_function
def usleep(microseconds: U32) -> None:
    external()


@c_function
def pthread_exit(result: int) -> NoReturn:
    external()


@c_function
def pthread_key_delete(key: U32) -> None:
    external()


@c_function
def abort() -> NoReturn:
    external()


@c_function
def calloc(count: int, size: int) -> int:
    external()


@c_function
def realloc(memory: int, size: int) -> int:
    external()


@c_function
def free(memory: int) -> None:
    external()


@c_function
def memmove(target: int, source: int, size: int) -> None:
    external()


@c_function
def memset(target: int, byte: I32, size: int) -> None:
    external()


@c_function
def strlen(text: bytes) -> int:
    external()


@c_function
def snprintf(buffer: bytes, size: int, template: bytes, *arguments: object) -> None:
    external()


@c_function
def strcmp(left: bytes, right: bytes) -> I32:
    external()


@c_function
def strstr(text: bytes, part: bytes) -> bytes:
    external()


@c_function
def mmap(address: int, size: int, protection: I32, flags: I32, descriptor: I32, offset: int) -> int:
    external()


@c_function
def munmap(address: int, size: int) -> None:
    external()


@c_function
def fopen(path: bytes, mode: bytes) -> int:
    external()


@c_function
def fscanf(file: int, template: bytes, *arguments: object) -> I32:
    external()


@c_function
def fclose(file: int) -> None:
    external()


@c_function
def getenv(name: bytes) -> bytes:
    external()


@c_function
def strtol(text: bytes, end: Ptr[bytes], base: I32) -> int:
    external()


@c_function
def write(descriptor: I32, data: int, size: int) -> int:
    external()


@c_function
def close(descriptor: I32) -> None:
    external()


@c_function
def gettid() -> I32:
    external()


@c_function
def dprintf(descriptor: I32, template: bytes, *arguments: object) -> None:
    external()


@c_function
def pthread_mutex_lock(mutex: Mutex) -> None:
    external()


@c_function
def pthread_mutex_unlock(mutex: Mutex) -> None:
    external()


@c_function
def sched_yield() -> None:
    external()


@bootstrap
def get_errno_pointer() -> Ptr[I32]:
    return __errno_location()
