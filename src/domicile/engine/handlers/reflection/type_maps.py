"""Handlers for an assembly's `TypeMap` attributes, and for the hash by which CoreLib matches a type to its name."""

from domicile.corelib.reflection import type_maps
from domicile.corelib.reflection.type_maps import EntryKind
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.names import encode_name
from domicile.linker.data import Record
from domicile.metadata import schema
from domicile.metadata.custom_attribute import read_first_string, read_fixed_arguments
from domicile.metadata.flags import ElementType as E
from domicile.metadata.schema import Table, table_of
from domicile.typesystem.modules import Module
from domicile.typesystem.types import ArrayType, NamedType, PointerType, Type

_KINDS = {
    "System.Runtime.InteropServices.TypeMapAttribute`1": EntryKind.EXTERNAL,
    "System.Runtime.InteropServices.TypeMapAssociationAttribute`1": EntryKind.PROXY,
    "System.Runtime.InteropServices.TypeMapAssemblyTargetAttribute`1": EntryKind.TARGET,
}
_MASK = 0xFFFF_FFFF


@query_handler(type_maps.query_map_entries)
def _get_map_entries(module: Module, group: Type) -> list[Record]:
    entries = []
    for row in module.tables[schema.CustomAttributeRow].where("parent", schema.THIS_ASSEMBLY):
        # Only an attribute of a generic type has no name.
        if table_of(row.constructor) != Table.MEMBER_REF or module.file.get_attribute_name(row.constructor):
            continue
        attribute = module.resolve_type(module.tables[schema.MemberRefRow][row.constructor].parent)
        if attribute.core_name in _KINDS and attribute.arguments == (group,):
            kind = _KINDS[attribute.core_name]
            if kind == EntryKind.TARGET:
                entries.append(Record(type_maps.MapEntry, kind=kind, target=read_first_string(row.value)))
                continue
            first, second = read_fixed_arguments(row.value, E.STRING, E.STRING)
            texts = {"first": encode_name(first or ""), "second": encode_name(second or "")}
            sizes = {f"{name}_size": len(text) for name, text in texts.items()}
            entries.append(Record(type_maps.MapEntry, kind=kind, **texts, **sizes))
    return entries


def _add_rotated_hash(hash_: int, bits: int) -> int:
    hash_ &= _MASK
    return hash_ + (hash_ << bits | hash_ >> 32 - bits) & _MASK


def _compute_name_hash(name: str) -> int:
    halves = [0x6DA3_B944, 0]
    for index, byte in enumerate(memoryview(encode_name(name)).cast("b")):
        halves[index % 2] = _add_rotated_hash(halves[index % 2], 5) ^ byte
    return _add_rotated_hash(halves[0], 8) ^ _add_rotated_hash(halves[1], 8) if name else 0


@query_handler(type_maps.query_resilient_hash)
def _compute_type_hash(type_: Type) -> int:
    """Return the hash that CoreLib's `VersionResilientHashCode` computes from the name of `type_`."""
    if isinstance(type_, ArrayType):
        return _add_rotated_hash(_add_rotated_hash(0xD531_3556 + type_.rank, 13) ^ _compute_type_hash(type_.item), 15)
    if isinstance(type_, PointerType):
        bits, salt = (7, 0x4C85) if type_.element is E.BYREF else (5, 0x12D0)
        return _add_rotated_hash(_compute_type_hash(type_.target), bits) ^ salt
    if not isinstance(type_, NamedType):
        return 0
    hash_ = _compute_name_hash(type_.row.namespace) ^ _compute_name_hash(type_.name)
    if type_.enclosing:
        hash_ ^= _add_rotated_hash(_compute_type_hash(type_.enclosing), 11)
    if type_.definition is type_:
        return hash_
    for argument in type_.arguments:
        hash_ = _add_rotated_hash(hash_, 13) ^ _compute_type_hash(argument)
    return _add_rotated_hash(hash_, 15)
