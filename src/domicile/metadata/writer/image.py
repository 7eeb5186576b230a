"""A writer of PE files that contain metadata, method bodies, field data and resources (ECMA-335 II.25)."""

import os
import struct
from dataclasses import dataclass

from domicile.metadata import pe
from domicile.metadata.body import MethodBody
from domicile.metadata.flags import CliFlags
from domicile.metadata.pe import Directory
from domicile.metadata.writer.blobs import method_body, pad_bytes
from domicile.metadata.writer.tables import MetadataWriter

DATA_RVA = 0x2000

_SECTION_ALIGNMENT, _FILE_ALIGNMENT = 0x2000, 0x200
_CLI_HEADER_SIZE = 72
_CODE, _WRITABLE_DATA = 0x60000020, 0xC0000040
_EXECUTABLE_IMAGE, _LARGE_ADDRESS_AWARE, _DLL = 0x2, 0x20, 0x2000
_I386 = 0x14C  # With the flag IL_ONLY, it means any processor.
_DYNAMIC_BASE_NX_NO_SEH = 0x8540


@dataclass
class ImageOptions:
    entry_point: int = 0
    cli_flags: int = CliFlags.IL_ONLY
    subsystem: int = 3  # A console program.
    image_base: int = 0x400000
    stack_reserve: int = 0x100000
    metadata_version: str = "v4.0.30319"


def _align_up(size: int, alignment: int) -> int:
    return size + -size % alignment


class ImageWriter:
    """A writer of IL-only images. Field data comes first, at `DATA_RVA`, so every RVA is final when it is returned."""

    def __init__(self, tables: MetadataWriter, options: ImageOptions, data: bytes = b"") -> None:
        self.tables = tables
        self.options = options
        self._data = data
        self._text_rva = DATA_RVA + _align_up(len(data), _SECTION_ALIGNMENT)
        self._text = bytearray(_CLI_HEADER_SIZE)
        self._bodies: dict[bytes, int] = {}
        self._resources = bytearray()
        self._debug = Directory(0, 0)

    def _append_text(self, content: bytes | bytearray, alignment: int = 4) -> Directory:
        self._text += bytes(-len(self._text) % alignment)
        rva = self._text_rva + len(self._text)
        self._text += content
        return Directory(rva if content else 0, len(content))

    def add_body(self, body: MethodBody) -> int:
        """Add `body` and return its RVA."""
        encoded = method_body(body)
        if encoded not in self._bodies:
            self._bodies[encoded] = self._append_text(encoded).rva
        return self._bodies[encoded]

    def add_resource(self, content: bytes) -> int:
        """Add the resource `content` and return the offset for its ManifestResource row."""
        offset = len(self._resources)
        self._resources += pad_bytes(struct.pack("<I", len(content)) + content, 8)
        return offset

    def link_pdb(self, name: str, pdb_id: bytes) -> None:
        """Add a debug directory entry that references the portable PDB `name` with `pdb_id`."""
        rva, size = self._append_text(b"RSDS" + pdb_id[:16] + struct.pack("<I", 1) + os.fsencode(name) + b"\0")
        offset = _FILE_ALIGNMENT + _align_up(len(self._data), _FILE_ALIGNMENT) + rva - self._text_rva
        entry = pe.DEBUG_ENTRY.pack(pdb_id[16:], 0x100, pe.PORTABLE_PDB_VERSION, pe.CODE_VIEW, size, rva, offset)
        self._debug = self._append_text(entry)

    def finish(self) -> bytes:
        options = self.options
        resources = self._append_text(self._resources, 8)
        metadata = self._append_text(self.tables.serialize(options.metadata_version, salt=self._data + self._text))
        # The output has no signature and no ReadyToRun code.
        flags = options.cli_flags & ~(CliFlags.STRONG_NAME_SIGNED | CliFlags.IL_LIBRARY)
        cli_header = _CLI_HEADER_SIZE, 2, 5, *metadata, flags, options.entry_point, *resources
        struct.pack_into("<IHH6I", self._text, 0, *cli_header)
        sections = [(b".sdata", DATA_RVA, self._data, _WRITABLE_DATA)] if self._data else []
        sections.append((b".text", self._text_rva, bytes(self._text), _CODE))
        headers, contents = self._build_headers(len(sections)), b""
        for name, rva, content, characteristics in sections:
            stored = pad_bytes(content, _FILE_ALIGNMENT)
            offset = _FILE_ALIGNMENT + len(contents)
            headers += struct.pack("<8s4I12xI", name, len(content), rva, len(stored), offset, characteristics)
            contents += stored
        return pad_bytes(headers, _FILE_ALIGNMENT) + contents

    def _build_headers(self, section_count: int) -> bytes:
        options = self.options
        directories = [Directory(0, 0)] * 16
        directories[pe.DEBUG_DIRECTORY] = self._debug
        directories[pe.CLI_DIRECTORY] = Directory(self._text_rva, _CLI_HEADER_SIZE)
        code_size, data_size = _align_up(len(self._text), _FILE_ALIGNMENT), _align_up(len(self._data), _FILE_ALIGNMENT)
        image_size = self._text_rva + _align_up(len(self._text), _SECTION_ALIGNMENT)
        optional = b"".join(
            [
                struct.pack("<HBxII8xII", 0x10B, 48, code_size, data_size, self._text_rva, DATA_RVA),
                struct.pack("<3IH6xH6x", options.image_base, _SECTION_ALIGNMENT, _FILE_ALIGNMENT, 4, 4),
                struct.pack("<II4xHH", image_size, _FILE_ALIGNMENT, options.subsystem, _DYNAMIC_BASE_NX_NO_SEH),
                struct.pack("<4I4xI", options.stack_reserve, 0x1000, 0x100000, 0x1000, len(directories)),
                *(struct.pack("<II", *directory) for directory in directories),
            ]
        )
        characteristics = _EXECUTABLE_IMAGE | _LARGE_ADDRESS_AWARE | (0 if options.entry_point else _DLL)
        dos = struct.pack("<2s58xI", b"MZ", 0x80).ljust(0x80, b"\0")
        return dos + struct.pack("<4sHH12xHH", b"PE", _I386, section_count, len(optional), characteristics) + optional
