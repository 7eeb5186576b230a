"""The PE container around an assembly's metadata (ECMA-335 II.25)."""

import mmap
import struct
from typing import Any, NamedTuple

from domicile.errors import BadImage
from domicile.metadata.flags import CliFlags

Content = bytes | mmap.mmap

_PE32_PLUS = 0x20B
_MAX_ZERO_FILL = 1 << 26
_COMPILERS = {"cs": "`dotnet build`", "il": "`domicile asm`"}
_MAX_SECTIONS = 96  # The PE format's own limit.
_MAX_DEBUG_ENTRIES = 16
DEBUG_DIRECTORY, CLI_DIRECTORY = 6, 14
DEBUG_ENTRY = struct.Struct("<4x4sHH4I")
CODE_VIEW, EMBEDDED_PDB = 2, 17
PORTABLE_PDB_VERSION = 0x504D


class Section(NamedTuple):
    virtual_size: int
    rva: int
    file_size: int
    file_offset: int


class Directory(NamedTuple):
    rva: int
    size: int


class DebugEntry(NamedTuple):
    kind: int
    stamp: bytes
    minor_version: int
    content: bytes


class PEFile:
    """A PE reader. Headers are read eagerly and everything else on demand. Every read is bounds-checked."""

    def __init__(self, content: Content, path: str) -> None:
        self.content = content
        self.path = path
        if content[:4] == b"\x7fELF":
            raise self.create_format_error("it is a native Linux binary")
        if content[:2] != b"MZ":
            if compiler := _COMPILERS.get(path.rpartition(".")[2].lower()):
                raise self.create_format_error(f"it is source text\n  help: make an assembly of it with {compiler}")
            raise self.create_format_error(
                f"it has no PE header: expected b'MZ', found {bytes(content[:2])!r}" if len(content) else "it is empty"
            )
        (header,) = self.unpack_struct("<I", 0x3C)
        signature, self.machine, section_count, optional_size = self.unpack_struct("<4sHH12xH", header)
        if signature != b"PE\0\0":
            raise self.create_format_error(
                f"it has no PE header: expected the PE signature at offset {header:#x}, found {signature!r}"
            )
        if section_count > _MAX_SECTIONS:
            raise self.create_format_error(f"it declares {section_count} sections, but the limit is {_MAX_SECTIONS}")
        optional = header + 24
        self.is_64_bit: bool = self.unpack_struct("<H", optional)[0] == _PE32_PLUS
        self.subsystem: int = self.unpack_struct("<H", optional + 68)[0]
        directories = optional + (112 if self.is_64_bit else 96)
        directory_count = min(self.unpack_struct("<I", directories - 4)[0], 16)
        self.directories = [Directory(*self.unpack_struct("<II", directories + 8 * n)) for n in range(directory_count)]
        first_section = optional + optional_size
        self.sections = [Section(*self.unpack_struct("<8x4I", first_section + 40 * n)) for n in range(section_count)]
        if directory_count <= CLI_DIRECTORY or not self.directories[CLI_DIRECTORY].rva:
            raise self.create_format_error("it is a native Windows binary, with no CLI header")
        if any(section.file_offset + section.file_size > len(content) for section in self.sections):
            raise self.create_truncation_error()
        cli = self.unpack_struct("<8x6I", self.get_file_offset(self.directories[CLI_DIRECTORY].rva))
        self.metadata = Directory(cli[0], cli[1])
        self.cli_flags: int = cli[2]
        self.entry_point: int = cli[3]
        self.resources = Directory(cli[4], cli[5])

    @property
    def il_flags(self) -> int:
        """The CLI flags for a copy of the IL and metadata, which has no signature and no ReadyToRun code."""
        compiled = CliFlags.IL_ONLY if self.cli_flags & CliFlags.IL_LIBRARY else 0
        return self.cli_flags & ~(CliFlags.STRONG_NAME_SIGNED | CliFlags.IL_LIBRARY) | compiled

    def create_format_error(self, reason: str) -> BadImage:
        return BadImage(f"{self.path} is not a valid .NET assembly: {reason}")

    def create_truncation_error(self) -> BadImage:
        return self.create_format_error(f"it is truncated at {len(self.content)} bytes")

    def unpack_struct(self, layout: str, offset: int) -> tuple[Any, ...]:
        try:
            return struct.unpack_from(layout, self.content, offset)
        except struct.error:
            raise self.create_truncation_error() from None

    def get_file_offset(self, rva: int) -> int:
        for section in self.sections:
            if 0 <= rva - section.rva < section.file_size:
                return section.file_offset + rva - section.rva
        raise self.create_format_error(
            f"cannot convert `rva` to a file offset: address {rva:#x} is outside every section"
        )

    def get_section(self, rva: int, size: int = 0) -> Section:
        for section in reversed(self.sections):  # Empty data may be located at the very end of a section.
            if section.rva <= rva <= section.rva + max(section.virtual_size, section.file_size) - size:
                return section
        raise self.create_format_error(f"{size} bytes at address {rva:#x} are outside every section")

    def read(self, rva: int, size: int) -> bytes:
        """Return `size` bytes at `rva` as a loader would map them: a section is zero-filled past its stored data."""
        if size > len(self.content) + _MAX_ZERO_FILL:
            raise self.create_format_error(
                f"the {size} bytes at address {rva:#x} exceed the file size of {len(self.content)} bytes"
                f" plus {_MAX_ZERO_FILL} bytes of zero fill"
            )
        section = self.get_section(rva, size)
        start = rva - section.rva
        end = min(start + size, section.file_size)
        return self.content[section.file_offset + start : section.file_offset + end].ljust(size, b"\0")

    def read_stored(self, rva: int, size: int) -> bytes:
        """Return `size` bytes at `rva`, which must be stored in the file.

        This restriction prevents a parser from scanning a large zero-filled range.
        """
        section = self.get_section(rva, size)
        if rva + size > section.rva + section.file_size:
            raise self.create_format_error(
                f"the {size} bytes at address {rva:#x} run past the end of their section"
                f", whose stored data ends at {section.rva + section.file_size:#x}"
            )
        return self.read(rva, size)

    def read_debug_entries(self) -> list[DebugEntry]:
        rva, size = self.directories[DEBUG_DIRECTORY]
        if size > _MAX_DEBUG_ENTRIES * DEBUG_ENTRY.size:  # Each entry may span the whole file.
            raise self.create_format_error(
                f"its debug directory of {size} bytes has more than {_MAX_DEBUG_ENTRIES} entries "
                f"of {DEBUG_ENTRY.size} bytes each"
            )
        table = self.read_stored(rva, size - size % DEBUG_ENTRY.size) if size else b""
        return [
            DebugEntry(kind, stamp, minor, self.content[offset : offset + length])
            for stamp, _, minor, kind, length, _, offset in DEBUG_ENTRY.iter_unpack(table)
            if kind in (CODE_VIEW, EMBEDDED_PDB)
        ]

    def resource(self, offset: int) -> bytes:
        """Return the embedded manifest resource at `offset` (II.22.24)."""
        start = self.resources.rva + offset
        return self.read(start + 4, int.from_bytes(self.read(start, 4), "little"))
