"""A reader of portable PDBs: the source location of each IL offset, and the names of locals."""

import os
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
lazy import hashlib

from domicile.errors import BadImage
from domicile.metadata import pe, schema
from domicile.metadata.assembly import AssemblyFile
from domicile.metadata.blob import BlobReader
from domicile.metadata.schema import Table, make_token, row_of
from domicile.metadata.tables import MAX_NAME_BYTES, Metadata
from domicile.shim.file_io import MAX_FILE_BYTES, read_file

HIDDEN_LINE = 0xFEEFEE
SHA1, SHA256 = bytes.fromhex("ec1618ff5eaa104d87f76f4963833460"), bytes.fromhex("0fd02988b8111342878b770e8597ac16")


class SourceLine(NamedTuple):
    file: str
    line: int
    column: int


class SequencePoint(NamedTuple):
    offset: int
    file: str
    line: int
    column: int
    end_line: int
    end_column: int

    @property
    def is_hidden(self) -> bool:
        """True if the code maps to no source line."""
        return self.line == HIDDEN_LINE


class LocalScope(NamedTuple):
    offsets: range
    names: dict[int, str]  # By slot. Compiler-generated locals have no name.


def _is_portable_pdb_entry(entry: pe.DebugEntry) -> bool:
    return entry.kind == pe.CODE_VIEW and entry.minor_version == pe.PORTABLE_PDB_VERSION


def _get_pdb_id(entry: pe.DebugEntry) -> bytes:
    return entry.content[4:20] + entry.stamp


class PortablePdb:
    def __init__(self, content: bytes, path: str) -> None:
        self.path = path
        self.tables = Metadata(content, 0, len(content), self._create_format_error)
        self.id = self.tables.read_stream("#Pdb")[:20]
        self._points: dict[int, list[SequencePoint]] = {}
        self._documents: dict[int, str] = {}

    @staticmethod
    def get_expected_id(assembly: AssemblyFile) -> bytes:
        """Return the id of the PDB that was built with `assembly`, or empty bytes if no PDB was built."""
        return next(map(_get_pdb_id, filter(_is_portable_pdb_entry, assembly.pe.read_debug_entries())), b"")

    @classmethod
    def of(cls, assembly: AssemblyFile) -> PortablePdb | None:
        """Return the PDB that is embedded in `assembly` or is in its directory and has a matching id, or None."""
        entries = assembly.pe.read_debug_entries()
        for entry in entries:
            if entry.kind == pe.EMBEDDED_PDB:
                return cls(_decompress_pdb(assembly, entry.content), assembly.path)
        for entry in entries:
            if _is_portable_pdb_entry(entry):
                recorded = os.fsdecode(entry.content[24:].split(b"\0")[0]).replace("\\", "/")
                sibling_path = os.path.join(os.path.dirname(assembly.path), os.path.basename(recorded))
                for path in filter(os.path.isfile, (sibling_path, os.path.splitext(assembly.path)[0] + ".pdb")):
                    try:
                        pdb = cls(read_file(path), path)
                    except OSError, BadImage:  # The id of an unreadable PDB cannot be matched.
                        continue
                    if pdb.id == _get_pdb_id(entry):
                        return pdb
        return None

    def _create_format_error(self, reason: str) -> BadImage:
        return BadImage(f"{self.path} contains no valid portable PDB: {reason}")

    def source_line(self, method_token: int, il_offset: int) -> SourceLine | None:
        """Return the source location of `il_offset` in the method `method_token`, or None.

        Hidden code maps to the preceding visible sequence point, as in .NET's stack traces.
        """
        points = self.sequence_points(method_token)
        for index in reversed(range(bisect_right(points, il_offset, key=lambda point: point.offset))):
            if not (point := points[index]).is_hidden:
                return SourceLine(point.file, point.line, point.column)
        return None

    def sequence_points(self, method_token: int) -> list[SequencePoint]:
        if method_token not in self._points:
            rows = self.tables[schema.MethodDebugInformationRow]
            token = make_token(rows.table, row_of(method_token))
            self._points[method_token] = list(self._read_points(rows[token])) if token in rows.tokens else []
        return self._points[method_token]

    def _read_points(self, row: schema.MethodDebugInformationRow) -> Iterator[SequencePoint]:
        if not row.sequence_points:
            return
        blob = BlobReader(row.sequence_points)
        blob.read_unsigned()  # The signature of the locals.
        file = self._get_document_name(row_of(row.document) or blob.read_unsigned())
        offset = start = None
        while not blob.at_end:
            distance = blob.read_unsigned()
            if offset is not None and not distance:
                file = self._get_document_name(blob.read_unsigned())
                continue
            offset = distance if offset is None else offset + distance
            lines = blob.read_unsigned()
            columns = blob.read_signed() if lines else blob.read_unsigned()
            if not lines and not columns:
                yield SequencePoint(offset, file, HIDDEN_LINE, 0, HIDDEN_LINE, 0)
                continue
            if start is None:
                start = blob.read_unsigned(), blob.read_unsigned()
            else:
                start = start[0] + blob.read_signed(), start[1] + blob.read_signed()
            yield SequencePoint(offset, file, *start, start[0] + lines, start[1] + columns)

    def _get_document_name(self, row: int) -> str:
        if row not in self._documents:
            name = BlobReader(self.tables[schema.DocumentRow][make_token(Table.DOCUMENT, row)].name)
            separator, parts, size = name.read_bytes(1).strip(b"\0"), [], 0
            while not name.at_end:
                parts.append(self.tables.read_blob(name.read_unsigned()))
                if (size := size + len(parts[-1]) + 1) > MAX_NAME_BYTES:
                    raise self._create_format_error(
                        f"the name of a source file, of at least {size:,} bytes, "
                        f"is longer than {MAX_NAME_BYTES:,} bytes"
                    )
            self._documents[row] = separator.join(parts).decode(errors="replace")
        return self._documents[row]

    def source(self, file: str) -> bytes | None:
        """Return the content of the source file `file`, or None if it is missing or fails the PDB's checksum."""
        if file not in self._checksums or not os.path.isfile(file):
            return None
        try:
            content = read_file(file)
        except OSError:
            return None
        algorithm, checksum = self._checksums[file]
        return content if hashlib.new(algorithm, content).digest() == checksum else None

    @cached_property
    def _checksums(self) -> dict[str, tuple[str, bytes]]:
        return {
            self._get_document_name(row_of(token)): (algorithm, row.hash_value)
            for token, row in self.tables[schema.DocumentRow].items()
            if (algorithm := {SHA1: "sha1", SHA256: "sha256"}.get(row.hash_algorithm))
        }

    def get_local_scopes(self, method_token: int) -> list[LocalScope]:
        """Return the local scopes of `method_token`, each before the scopes nested in it."""
        scopes, variables = self.tables[schema.LocalScopeRow], self.tables[schema.LocalVariableRow]
        return [
            LocalScope(
                range(scopes[scope].start_offset, scopes[scope].start_offset + scopes[scope].length),
                {
                    variables[variable].number: variables[variable].name
                    for variable in scopes.get_member_tokens(scope, "variable_list", variables)
                },
            )
            for scope in scopes.tokens_where("method", method_token)
        ]

    def local_names(self, method_token: int) -> dict[int, str]:
        return {slot: name for scope in self.get_local_scopes(method_token) for slot, name in scope.names.items()}


def _decompress_pdb(assembly: AssemblyFile, content: bytes) -> bytes:
    size = int.from_bytes(content[4:8], "little")
    if size > MAX_FILE_BYTES:
        raise assembly.pe.create_format_error(
            f"its embedded PDB declares {size:,} bytes, which exceeds the file size limit of {MAX_FILE_BYTES:,}"
        )
    try:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(content[8:], size or 1)
    except zlib.error as error:
        raise assembly.pe.create_format_error(
            f"its embedded PDB is corrupt: the content is not a valid deflate stream ({error})"
        ) from None
