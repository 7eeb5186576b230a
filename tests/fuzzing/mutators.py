"""Seeded, format-aware mutators, whose output usually passes the first validation."""

import json
import re
import struct

from domicile.metadata import AssemblyFile, schema
from domicile.metadata.pdb import PortablePdb

EDGE_CASE_BYTES = b"\0\n\x1b \"'\\/.,*?<>[]{}()+&`$%#@;:=-\x7f\x80\xc3\xff"
EDGE_CASE_STRINGS = ["", "\0", "\ud800", "\udcff", "..", "/", "/dev/zero", "a\nb", "é" * 5000, "9" * 5000, "1.2.3", "²"]
EDGE_CASE_VALUES = [None, True, -1, 1e999, 10**30, [], [[]], [None], {}, {"": {}}, *EDGE_CASE_STRINGS]
EDGE_CASE_TOKENS = [
    "",
    "-1",
    "0",
    "65536",
    "99999999999",
    "9" * 5000,
    "1.5",
    "''",
    '""',
    "'\\377'",
    "²",
    "\0",
    "{",
    "(",
]


def mutate_bytes(rng, content, within=None):
    corrupted, within = bytearray(content), within or range(len(content))
    for _ in range(rng.choice([1, 1, 2, 8])):
        byte_offset = rng.choice(within)
        corrupted[byte_offset] = rng.choice(
            [0, 0xFF, rng.randrange(256), corrupted[byte_offset] ^ 1 << rng.randrange(8)]
        )
    return bytes(corrupted)


def corrupt_file(rng, content):
    """Return `content` truncated, partly zeroed or with flipped bytes, as chosen by `rng`.

    This imitates a disk error or an interrupted copy.
    """
    start = rng.randrange(len(content))
    end = min(start + rng.choice([16, 512, 4096]), len(content))
    zeroed = content[:start] + bytes(end - start) + content[end:]
    near_start = mutate_bytes(rng, content, range(min(len(content), 5000)))
    return rng.choice([content[:start], zeroed, near_start, mutate_bytes(rng, content)])


def _choose_cell(rng, tables, kind=object):
    """Return the offset, struct format and column values of a cell of `tables` that `rng` chooses.

    `kind` restricts the choice to one kind of column. All eligible columns are equally likely.
    """
    columns = [
        (tables[row_type], position, name)
        for table, row_type in schema.ROW_TYPES.items()
        for position, (name, column) in enumerate(zip(row_type._fields, schema.get_columns(table), strict=True))
        if tables[row_type] and kind in (object, column)
    ]
    rows, position, name = rng.choice(columns)
    start = rows._start + rng.randrange(len(rows)) * rows.size // len(rows)
    return (
        start + struct.calcsize(f"<{rows._layout[:position]}"),
        f"<{rows._layout[position]}",
        rows._read_raw_column(name),
    )


def _mutate_cell(rng, tables, corrupted):
    byte_offset, layout, column = _choose_cell(rng, tables)
    (old,), bits = struct.unpack_from(layout, corrupted, byte_offset), 8 * struct.calcsize(layout)
    nearby = old + rng.choice([-8, -4, -2, -1, 1, 2, 4, 8])
    new = rng.choice([0, -1, nearby, rng.choice(column), rng.randrange(128), old ^ 1 << rng.randrange(bits)])
    struct.pack_into(layout, corrupted, byte_offset, new % (1 << bits))


def _mutate_blob(rng, tables, corrupted):
    offset = rng.choice(_choose_cell(rng, tables, schema.ColumnKind.BLOB)[2])
    byte_offset = tables._streams["#Blob"].start + offset + rng.randrange(len(tables.read_blob(offset)) + 1)
    # Values below 0x22 are element types.
    corrupted[byte_offset] = rng.choice([rng.randrange(0x22), rng.randrange(256)])


def _mutate_name(rng, tables, corrupted):
    offset = rng.choice(_choose_cell(rng, tables, schema.ColumnKind.STRING)[2])
    byte_offset = tables._streams["#Strings"].start + offset + rng.randrange(len(tables.read_string(offset)) + 1)
    corrupted[byte_offset] = rng.choice(EDGE_CASE_BYTES)


def _copy_cell_from_column(rng, tables, corrupted):
    """Overwrite a cell of `tables` in the bytes `corrupted` with a value that `rng` chooses from its column.

    The row therefore still decodes.
    """
    byte_offset, layout, column = _choose_cell(rng, tables)
    struct.pack_into(layout, corrupted, byte_offset, rng.choice(column))


def _mutate_metadata(rng, tables):
    corrupted = bytearray(tables.content)
    for _ in range(rng.choice([0, 4, 16])):
        _copy_cell_from_column(rng, tables, corrupted)
    for _ in range(rng.choice([1, 2, 4])):
        rng.choice([_mutate_cell, _mutate_cell, _mutate_blob, _mutate_name])(rng, tables, corrupted)
    return bytes(corrupted)


def mutate_assembly(rng, content):
    file, draw = AssemblyFile(content, "sound.dll"), rng.random()
    if draw < 0.05:
        return corrupt_file(rng, content)
    if draw < 0.1:
        root = file.pe.get_file_offset(file.pe.metadata.rva)
        return mutate_bytes(rng, content, rng.choice([range(0x80, 0x260), range(root, root + 0x100)]))
    if draw < 0.2:
        rva = rng.choice([rva for rva in file.tables[schema.MethodDefRow].column("rva") if rva])
        start = file.pe.get_file_offset(rva)
        return mutate_bytes(rng, content, range(start, start + len(file.body(rva).code) + 40))
    return _mutate_metadata(rng, file.tables)


def mutate_pdb(rng, content):
    if rng.random() < 0.2:
        return corrupt_file(rng, content)
    return _mutate_metadata(rng, PortablePdb(content, "sound.pdb").tables)


def _classify_token(token):
    return token[:1].isdigit(), token[:1].isupper(), token[:1].islower(), token[:1] == "."


def mutate_text(rng, content):
    if rng.random() < 0.1:
        return corrupt_file(rng, content)
    tokens = re.findall(r"[.#]?\w+|\s+|.", content.decode())
    for _ in range(rng.choice([1, 1, 3])):
        index, other = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        if rng.random() < 0.6:  # Substitute a token of the same class, which the parser is likely to accept.
            index = rng.choice([n for n, token in enumerate(tokens) if token[-1:].isalnum()])
            alike = [token for token in tokens if _classify_token(token) == _classify_token(tokens[index])]
            tokens[index] = rng.choice(rng.choice([alike, alike, EDGE_CASE_TOKENS]))
            continue
        copied = tokens[other : other + rng.choice([1, 1, 1, 20])]
        repeated = tokens[index : index + rng.choice([1, 2, 4])] * rng.choice([2, 300, 70000])
        tokens[index : index + rng.choice([0, 1, 1, 5])] = rng.choice(
            [copied, copied, repeated, [rng.choice(EDGE_CASE_TOKENS)]]
        )
    return "".join(tokens).encode()


def _iterate_members(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _iterate_members(node[key])


def mutate_json(rng, content):
    if rng.random() < 0.2:
        return mutate_text(rng, content)
    members = list(_iterate_members(document := json.loads(content)))
    (node, key), (other, other_key) = rng.choices(members, k=2)
    if isinstance(node, dict) and rng.random() < 0.3:
        node[rng.choice([*EDGE_CASE_STRINGS, str(other_key)])] = node.pop(key)
    else:
        node[key] = rng.choice([*EDGE_CASE_VALUES, json.loads(json.dumps(other[other_key]))])
    return json.dumps(document).encode()
