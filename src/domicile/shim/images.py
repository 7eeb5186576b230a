"""Finds and maps a program's saved image. This is the warm start path, so it imports almost nothing.

The file contains a prefix with the checksums; the header; the body, with each segment on a page boundary; and the
directory, which only an attaching engine reads. `linker/image_file.py` writes it.
"""

import marshal
import os
import sys
from zlib import crc32
lazy from typing import Any

from domicile.shim import ffi
from domicile.shim.directories import get_cache_path
from domicile.shim.file_stamps import InputStamps, are_inputs_unchanged

IMAGE_DIRECTORY_NAME = "images"
PREFIX_BYTES = 12  # The header's size, its checksum, and that of all the rest.

# These variables select the framework, the SDK or the application's assets.
_DIRECTORY_VARIABLES = {
    *(b"DOTNET_ROOT", b"DOTNET_ROOT_X64", b"CONDA_PREFIX", b"PATH", b"HOME", b"XDG_DATA_HOME"),
    *(b"DOTNET_ADDITIONAL_DEPS", b"DOTNET_SHARED_STORE", b"CORE_SERVICING"),
}
_KEY_VARIABLES = {
    *_DIRECTORY_VARIABLES,
    *(b"DOTNET_ROLL_FORWARD", b"DOTNET_ROLL_FORWARD_ON_NO_CANDIDATE_FX", b"DOTNET_ROLL_FORWARD_TO_PRERELEASE"),
    b"DOTNET_RUNTIME_ID",
}
# Domicile's own variables, and those that restrict the instruction sets.
_KEY_PREFIXES = (
    *(b"DOMICILE_", b"DOTNET_Enable", b"DOTNET_MaxVector", b"DOTNET_PreferredVector"),
    *(b"COMPlus_Enable", b"COMPlus_MaxVector", b"COMPlus_PreferredVector"),
)
_PROCESSOR_LINES = (b"vendor_id", b"cpu family", b"model", b"flags")


def compute_image_key(identity: str) -> bytes:
    """Return the image cache key for `identity`, the processor, the Python installation and the environment.

    The key covers every input that selects an image, except the contents of files.
    """
    with open("/proc/cpuinfo", "rb", buffering=0) as file:
        first_processor = file.read(8192).partition(b"\n\n")[0]
    processor = [line for line in first_processor.split(b"\n") if line.startswith(_PROCESSOR_LINES)]
    variables = [item for item in os.environb.items() if item[0] in _KEY_VARIABLES or item[0].startswith(_KEY_PREFIXES)]
    directories = [
        part for name, value in variables if name in _DIRECTORY_VARIABLES and value for part in value.split(b":")
    ]
    relative_to = (
        "" if all(directory.startswith(b"/") for directory in directories) else os.path.realpath("/proc/self/cwd")
    )
    key = (identity, __file__, sys.prefix, sys.version, processor, sorted(variables), relative_to)
    return repr(key).encode(errors="surrogateescape")


def get_image_path(key: bytes) -> str:
    """Return the path of the image file for `key`.

    Images whose key hashes collide only evict each other, since the header stores the full key.
    """
    return os.path.join(get_cache_path(), IMAGE_DIRECTORY_NAME, f"{crc32(key):08x}")


class MappedImage:
    """A saved image that is mapped into a new region. `named_offsets` are the offsets that the host saved by name."""

    def __init__(self, descriptor: int, header: dict[str, Any], body_offset: int) -> None:
        self._body_offset = body_offset
        self.descriptor = descriptor
        self.header = header
        self.inputs: InputStamps = header["inputs"]
        self.named_offsets: dict[str, int] = header["points"]
        self.base = ffi.reserve_memory(header["region_bytes"], header["executable_bytes"])

    def get_address(self, name: str) -> int:
        return self.base + self.named_offsets[name]

    def read_body(self, offset: int, size: int) -> bytes:
        """Read `size` bytes at `offset` from the start of the image body.

        An image file is replaced but never modified in place, so the bytes match the mapping.
        """
        return os.pread(self.descriptor, size, self._body_offset + offset)

    def read_directory(self) -> bytes:
        return self.read_body(self.header["body_bytes"], self.header["directory_bytes"])

    def delete_file(self) -> None:
        """Delete the image file, so that the next run creates a new image. The mapping stays valid."""
        try:
            os.unlink(get_image_path(self.header["key"]))
        except OSError:  # Another process has deleted it, or the cache is read-only.
            pass

    def map_segments(self, checksum: int) -> bool:
        """Map the image's segments, and return whether the CRC of the segments and directory equals `checksum`."""
        actual_checksum = 0
        for region_offset, offset, size in self.header["segments"]:
            protection = ffi.READ_WRITE_EXECUTE if region_offset < self.header["executable_bytes"] else ffi.READ_WRITE
            if not ffi.map_file(
                self.base + region_offset, size, protection, self.descriptor, self._body_offset + offset
            ):
                return False
            actual_checksum = crc32(ffi.view_memory(self.base + region_offset, size), actual_checksum)
        return crc32(self.read_directory(), actual_checksum) == checksum

    def resume_runtime(self) -> None:
        """Relocate the image, bind its imports, and load its saved query results into the runtime."""
        ffi.call_function(
            self.get_address("resume"), self.base, self.get_address("tables"), ffi.find_c_symbol("dlsym"), ffi.LIBC
        )


def compute_body_offset(header_bytes: int) -> int:
    return -(-(PREFIX_BYTES + header_bytes) // ffi.PAGE_BYTES) * ffi.PAGE_BYTES


def open_image(key: bytes) -> MappedImage | None:
    """Map the image for `key`, or return None if it is absent, stale, corrupt or writable by another user."""
    try:
        descriptor = os.open(get_image_path(key), os.O_RDONLY)
    except OSError:
        return None
    image = None
    try:
        image = _validate_and_map(descriptor, key)
    except OSError:
        pass
    finally:
        if not image:
            os.close(descriptor)
    return image


def _validate_and_map(descriptor: int, key: bytes) -> MappedImage | None:
    status, prefix = os.fstat(descriptor), os.read(descriptor, PREFIX_BYTES)
    if status.st_uid != os.geteuid() or status.st_mode & 0o022 or len(prefix) < PREFIX_BYTES:
        return None
    header_bytes, header_checksum, checksum = memoryview(prefix).cast("I")
    content = os.read(descriptor, min(header_bytes, status.st_size))
    if not content or crc32(content) != header_checksum:
        return None
    header = marshal.loads(content)
    is_complete = status.st_size == compute_body_offset(header_bytes) + header["body_bytes"] + header["directory_bytes"]
    if header["key"] != key or not is_complete or not are_inputs_unchanged(header["inputs"]):
        return None
    image = MappedImage(descriptor, header, compute_body_offset(header_bytes))
    if image.map_segments(checksum):
        return image
    ffi.release_memory(image.base, header["region_bytes"])
    return None
