"""gdb's JIT interface: a list of in-memory object files, and a function on which gdb sets a breakpoint."""

import ctypes
import subprocess
import tempfile
import threading
from pathlib import Path

from domicile.errors import Error
from domicile.linker.elf_reader import ALLOCATED, EXECUTABLE, WRITABLE
from domicile.linker.elf_writer import Definition, Section, build_relocatable_object
from domicile.linker.x86_64 import RETURN

_REGISTER, _UNREGISTER = 1, 2
_NOTIFY, _DESCRIPTOR = "__jit_debug_register_code", "__jit_debug_descriptor"


class Registration(ctypes.Structure):
    """gdb's `jit_code_entry`."""


Registration._fields_ = (
    ("next", ctypes.POINTER(Registration)),
    ("previous", ctypes.POINTER(Registration)),
    ("file", ctypes.c_char_p),
    ("size", ctypes.c_uint64),
)


class _Descriptor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32),
        ("action", ctypes.c_uint32),
        ("relevant", ctypes.POINTER(Registration)),
        ("first", ctypes.POINTER(Registration)),
    )


def _build_interface_library(output_directory: str) -> Path:
    text = Section(".text", ALLOCATED | EXECUTABLE, RETURN)
    data = Section(".data", ALLOCATED | WRITABLE, bytes(_Descriptor(version=1)), alignment=8)
    names = [
        Definition(_NOTIFY, text, 0, len(text.content), is_global=True),
        Definition(_DESCRIPTOR, data, 0, len(data.content), is_function=False, is_global=True),
    ]
    source, library = (Path(output_directory, name) for name in ("jit.o", "jit.so"))
    source.write_bytes(build_relocatable_object([text, data, Section(".note.GNU-stack")], names))
    try:
        subprocess.run(["cc", "-shared", "-nostdlib", "-o", library, source], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Error(f"cannot build gdb's JIT interface library with the C compiler cc: {error}") from None
    return library


class GdbInterface:
    """Registers object files in the process's JIT descriptor.

    If CPython is built with its own JIT, CPython defines the descriptor, and gdb reads only that descriptor.

    CPython changes the descriptor's list under the GIL, and the interpreter can switch threads or compile at any call.
    `register_object` and `unregister_object` therefore make no call between their first access to the list and the
    notification, which does not release the GIL.
    """

    def __init__(self) -> None:
        library = ctypes.PyDLL(None)
        if not hasattr(library, _DESCRIPTOR):
            # gdb finds both symbols only in a library's file, so the file must not be deleted.
            self._directory = tempfile.TemporaryDirectory(prefix="domicile-")
            library = ctypes.PyDLL(_build_interface_library(self._directory.name))
        self._descriptor = _Descriptor.in_dll(library, _DESCRIPTOR)
        self._notify = library[_NOTIFY]
        self._lock = threading.Lock()  # Each domain has its own engine thread.

    def register_object(self, file: bytes) -> Registration:
        """Register the object `file` with gdb. The caller must keep the result alive until `unregister_object`."""
        entry = Registration(file=file, size=len(file))
        descriptor, pointer = self._descriptor, ctypes.pointer(entry)
        with self._lock:
            entry.next = descriptor.first
            if entry.next:
                entry.next.contents.previous = pointer
            descriptor.first = pointer
            descriptor.action, descriptor.relevant = _REGISTER, pointer
            self._notify()
        return entry

    def unregister_object(self, entry: Registration) -> None:
        descriptor, pointer = self._descriptor, ctypes.pointer(entry)
        with self._lock:
            if entry.next:
                entry.next.contents.previous = entry.previous
            if entry.previous:
                entry.previous.contents.next = entry.next
            else:
                descriptor.first = entry.next
            descriptor.action, descriptor.relevant = _UNREGISTER, pointer
            self._notify()
