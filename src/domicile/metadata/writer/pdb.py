"""A writer of portable PDBs that contain sequence points and the names of locals."""

import hashlib
import os
import struct
from collections.abc import Mapping, Sequence

from domicile.metadata import schema
from domicile.metadata.body import MethodBody
from domicile.metadata.pdb import SHA256, SequencePoint
from domicile.metadata.schema import Table, row_of
from domicile.metadata.writer.blobs import encode_signed, encode_unsigned
from domicile.metadata.writer.tables import MetadataWriter

_IL_LANGUAGE = bytes.fromhex("d36c04afe1d0d211977c00a0c9b4d50c")


def _compute_checksum(path: str) -> tuple[bytes, bytes]:
    """Return the hash algorithm's GUID and the hash of the file `path`.

    For an unreadable file, which a `.line` directive may name, return a zero GUID and an empty hash.
    """
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return bytes(16), b""
    with open(path, "rb") as file:
        return SHA256, hashlib.file_digest(file, "sha256").digest()


class PdbWriter:
    def __init__(self) -> None:
        self._tables = MetadataWriter()
        self._methods: dict[int, schema.MethodDebugInformationRow] = {}
        self._documents: dict[str, int] = {}
        self._imports = self._tables.add(schema.ImportScopeRow(0, b""))

    def _intern_document(self, path: str) -> int:
        if path not in self._documents:
            parts = [self._tables.intern_blob(part.encode(errors="surrogateescape")) for part in path.split("/")]
            name = b"/" + b"".join(map(encode_unsigned, parts))
            self._documents[path] = self._tables.add(schema.DocumentRow(name, *_compute_checksum(path), _IL_LANGUAGE))
        return self._documents[path]

    def add_method(
        self, token: int, body: MethodBody, points: Sequence[SequencePoint], local_names: Mapping[int, str]
    ) -> None:
        """Add the sequence `points` and `local_names` of the method `token`, whose IL is in `body`.

        Tokens and point offsets must be in ascending order.
        """
        tables = self._tables
        if points:
            self._methods[row_of(token)] = self._encode_sequence_points(body, points)
        if local_names:
            variables, constants = tables.next_token(Table.LOCAL_VARIABLE), tables.next_token(Table.LOCAL_CONSTANT)
            tables.add(schema.LocalScopeRow(token, self._imports, variables, constants, 0, len(body.code)))
            for number, name in local_names.items():
                tables.add(schema.LocalVariableRow(0, number, name))

    def _encode_sequence_points(
        self, body: MethodBody, points: Sequence[SequencePoint]
    ) -> schema.MethodDebugInformationRow:
        file, offset = points[0].file, 0
        only_document = self._intern_document(file) if all(point.file == file for point in points) else 0
        blob = bytearray(encode_unsigned(row_of(body.locals_token)))
        if not only_document:
            blob += encode_unsigned(row_of(self._intern_document(file)))
        previous = None
        for point in points:
            if point.file != file:
                file = point.file
                blob += b"\0" + encode_unsigned(row_of(self._intern_document(file)))
            blob += encode_unsigned(point.offset - offset)
            offset = point.offset
            if point.is_hidden:
                blob += b"\0\0"
                continue
            lines, columns = point.end_line - point.line, point.end_column - point.column
            blob += encode_unsigned(lines) + (encode_signed(columns) if lines else encode_unsigned(max(columns, 1)))
            if previous:
                blob += encode_signed(point.line - previous.line) + encode_signed(point.column - previous.column)
            else:
                blob += encode_unsigned(point.line) + encode_unsigned(point.column)
            previous = point
        return schema.MethodDebugInformationRow(only_document, bytes(blob))

    def finish(self, assembly: MetadataWriter, entry_point: int) -> tuple[bytes, bytes]:
        """Return the PDB for `assembly` and its `entry_point` token, and the id by which the image references it."""
        for row in range(1, len(assembly.rows[Table.METHOD_DEF]) + 1):
            self._tables.add(self._methods.get(row, schema.MethodDebugInformationRow(0, b"")))

        def serialize_with_id(pdb_id: bytes) -> bytes:
            return self._tables.serialize("PDB v1.0", pdb=(pdb_id + struct.pack("<I", entry_point), assembly.counts))

        pdb_id = hashlib.sha256(serialize_with_id(bytes(20))).digest()[:20]
        return serialize_with_id(pdb_id), pdb_id
