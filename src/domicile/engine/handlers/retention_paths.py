"""Converts the root paths that `runtime/root_paths.py` has found into named retention paths."""

import ctypes
import dataclasses
import json
import re
import struct
import sys
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from domicile.compiler.arrays import get_data_offset
from domicile.engine.driver import Engine
from domicile.engine.handler_registry import request_handler
from domicile.engine.records import view_struct
from domicile.engine.units import data
from domicile.engine.unload_reports import PluginState, Root, RootKind, Step, UnloadReport
from domicile.metadata import schema
from domicile.native import types as nt
from domicile.native.symbols import (
    SymbolKind,
    get_symbol_key,
    get_symbol_kind,
)
from domicile.runtime import root_paths
from domicile.runtime.address_list import AddressList
from domicile.runtime.root_paths import RootSource
from domicile.typesystem.keys import resolve_key
from domicile.typesystem.layout import WORD_BYTES, get_field_offset, get_layout, get_statics_layout
from domicile.typesystem.members import Field, Method
from domicile.typesystem.modules import Module
from domicile.typesystem.types import ArrayType, NamedType, Type

# A program cannot change the references of these types, so a path ends at them.
_REFLECTION_TYPE_PREFIXES = (
    "System.Reflection.Runtime",
    "System.Reflection.RtFieldInfo",
    "System.Runtime",
    "System.Signature",
)
_TIMER_TYPES = ("System.Threading.TimerQueueTimer",)
_TABLE_TYPE_WORDS = ("Dictionary", "Hashtable", "HashSet", "ConditionalWeakTable", "Cache")
_NUMBER = re.compile(r"\d+")
_BACKING_FIELD_SUFFIX = ">k__BackingField"
_DELEGATE_FIELDS = ("._target", "._methodPtr", "._methodPtrAux")


class _PathNode(NamedTuple):
    address: int
    type: int
    parent: int
    location: int
    owner: int


class _Frame(NamedTuple):
    thread: int
    base: int
    entry: int
    is_in_target: int


def _view_address_list(search: int, field: str) -> memoryview:
    addresses = view_struct(AddressList, search + nt.get_member_offset(root_paths.RootPathSearch, field))
    words = (ctypes.c_int64 * addresses["count"]).from_address(addresses["items"])
    return memoryview(words).cast("B")


def _find_field_at_offset(offsets: Mapping[Field, int], offset: int) -> tuple[Field | None, str]:
    """Return the field of `offsets` that contains `offset`, and its access path through nested structs."""
    for field, start in offsets.items():
        if start <= offset < start + get_layout(field.stored_type).size:
            name = (
                field.name[1 : -len(_BACKING_FIELD_SUFFIX)]
                if field.name.endswith(_BACKING_FIELD_SUFFIX)
                else field.name
            )
            return field, f".{name}{_format_struct_path(field.stored_type, offset - start)}"
    return None, f"+{offset}"


def _get_instance_offsets(type_: Type) -> dict[Field, int]:
    owners = [ancestor for ancestor in type_.ancestry if isinstance(ancestor, NamedType)]
    return {field: get_field_offset(field) for owner in owners for field in owner.instance_fields}


def _format_struct_path(type_: Type, offset: int) -> str:
    is_struct = type_.is_value_type and not type_.is_primitive
    return _find_field_at_offset(_get_instance_offsets(type_), offset)[1] if is_struct else ""


def _describe_location(type_: Type, offset: int) -> tuple[Field | None, str]:
    if not offset:
        return None, "(what a ConditionalWeakTable attaches to it)"
    if isinstance(type_, ArrayType):
        index, rest = divmod(offset - get_data_offset(type_), get_layout(type_.item).size)
        return None, f"[{index}]{_format_struct_path(type_.item, rest)}"
    return _find_field_at_offset(_get_instance_offsets(type_), offset - WORD_BYTES * type_.is_value_type)


def _is_event(field: Field | None) -> bool:
    if not field:
        return False
    rows = field.module.tables[schema.EventRow]
    names = [rows[token].name for token in field.module.file.events_of(field.owner.token)]
    return field.name.lower().lstrip("_") in [name.lower() for name in names] and field.type.is_delegate


def _is_reflection_type(type_: Type) -> bool:
    namespace, _, name = type_.core_name.rpartition(".")
    return namespace in ("System", "System.Reflection") and f"{namespace}.{name}".startswith(_REFLECTION_TYPE_PREFIXES)


class _RootPathFormatter:
    def __init__(self, engine: Engine, search: int) -> None:
        self._engine = engine
        self._nodes = _view_address_list(search, "visits")
        self._findings = _view_address_list(search, "findings").cast("q")
        self._frames = [_Frame(*words) for words in struct.iter_unpack("<4q", _view_address_list(search, "frames"))]

    def iterate_roots(self) -> Iterator[Root]:
        for thread, group in groupby(self._frames, lambda frame: frame.thread):
            frames = list(group)
            if any(frame.is_in_target for frame in frames):
                stack = tuple([str(method) for frame in frames if (method := self._find_entity(frame.entry))])
                yield Root(RootKind.THREAD, f"thread {thread}, which is running its code", stack=stack)
        # A delegate or reflection object references the context several times. The last reference is the most
        # informative.
        by_reference = dict(filter(None, map(self._describe_path, map(self._read_path, self._findings))))
        group_keys = {reference: _get_group_key(root) for reference, root in by_reference.items()}
        counts = Counter(group_keys.values())
        for reference, root in by_reference.items():
            if count := counts.pop(group_keys[reference], 0):
                yield dataclasses.replace(root, count=count)

    def _read_path(self, index: int) -> list[_PathNode]:
        path: list[_PathNode] = []
        while index >= 0:
            path.append(_PathNode(*struct.unpack_from("<5q", self._nodes, index * len(_PathNode._fields) * WORD_BYTES)))
            index = path[-1].parent
        return path[::-1]

    def _find_entity(self, address: int) -> Any:
        name = self._engine.image.names.get(address - self._engine.region.base)
        return data.resolve_symbol(self._engine.system, name) if name else None

    @cached_property
    def _symbols(self) -> list[tuple[int, str]]:
        return sorted(self._engine.image.names.items())

    def _find_containing_symbol(self, address: int) -> tuple[str, int]:
        offset = address - self._engine.region.base
        start, name = self._symbols[bisect(self._symbols, offset, key=lambda symbol: symbol[0]) - 1]
        return name, offset - start

    def _describe_address(self, address: int) -> str:
        """Return a description of the entity at `address`, which is in the arena."""
        entity = data.resolve_symbol(self._engine.system, self._find_containing_symbol(address)[0])
        if isinstance(entity, Type):
            return f"typeof({entity})"
        return f"the assembly {entity}" if isinstance(entity, Module) else str(entity or "its code or data")

    def _describe_path(self, path: list[_PathNode]) -> tuple[tuple[int, int], Root] | None:
        """Return the key of the reference that the program must drop to break `path`, and its `Root`.

        Return None if `path` is redundant.
        """
        name, field, kind = self._describe_root(path[0])
        fields, steps, types = [field], [], [self._find_entity(node.type) if node.type else None for node in path]
        reference = path[-1].parent, path[-1].location
        for index, (node, type_) in enumerate(zip(path, types, strict=True)):
            parent = types[index - 1] if index else None
            field, via = _describe_location(parent, node.location) if parent and not node.owner else (None, "")
            if index and node.owner:
                description, field, _ = self._describe_root(node)
                via = f"(it keeps alive {description})"
            if via == "._methodBase":  # The delegate's code pointer gives the same information.
                return None
            fields.append(field)
            target = str(type_) if type_ else self._describe_address(node.address)
            if index == len(path) - 1 and via in _DELEGATE_FIELDS:
                reference = node.parent, 0
            steps.append(Step(via, target))
            if type_ and _is_reflection_type(type_):
                member_suffix = self._describe_reflected_member(node.address, type_)
                steps[-1], reference = Step(via, f"{type_}{member_suffix}"), (node.parent, node.location)
                kind = kind or RootKind.REFLECTION
                break
        return reference, Root(
            _classify_root(fields, [*filter(None, types[: len(steps)])], kind),
            name,
            _collapse_repeated_steps(steps),
            handle=path[0].location * (path[0].parent == RootSource.HANDLE),
        )

    def _describe_reflected_member(self, address: int, type_: NamedType) -> str:
        """Return a suffix that names the member of the reflection object of `type_` at `address`.

        The suffix is empty if the member is unknown. The requesting thread does not keep the object alive, but reading
        a collected object only yields an unknown address.
        """
        for field, offset in _get_instance_offsets(type_).items():
            if field.name in ("m_handle", "m_value", "m_fieldHandle", "m_assembly", "m_pData"):
                entity = self._find_entity(ctypes.c_int64.from_address(address + offset).value)
                return f" of {entity}" if entity else ""
        return ""

    def _describe_root(self, root: _PathNode) -> tuple[str, Field | None, RootKind | None]:
        if root.parent == RootSource.HANDLE:
            return f"GCHandle {root.location:#x}", None, RootKind.HANDLE
        if root.parent == RootSource.FINALIZER_QUEUE:
            return "the finalizer queue", None, RootKind.FINALIZER
        if root.parent == RootSource.STACK:
            outer_frames = [
                frame for frame in self._frames if frame.thread == root.owner and frame.base > root.location
            ]
            method = next(
                (entity for frame in outer_frames if isinstance(entity := self._find_entity(frame.entry), Method)), None
            )
            return f"a local variable of {method or 'the runtime'} on thread {root.owner}", None, RootKind.LOCAL
        is_per_thread = root.parent == RootSource.THREAD_STATIC
        name, offset = self._find_containing_symbol(root.owner if is_per_thread else root.location)
        if is_per_thread or get_symbol_kind(name) == SymbolKind.STATICS:
            type_ = resolve_key(self._engine.system, get_symbol_key(name))
            assert isinstance(type_, NamedType)
            layout = get_statics_layout(type_).per_thread if is_per_thread else get_statics_layout(type_).shared
            if is_per_thread or offset < layout.size:
                field, via = _find_field_at_offset(layout.offsets, root.location if is_per_thread else offset)
                description = (
                    "thread static" if is_per_thread else "static event" if _is_event(field) else "static field"
                )
                return f"{description} {type_}{via}", field, None
        if root.owner:
            context = self._engine.arena_manager.contexts.get(
                self._engine.arena_manager.arenas.get_by_address(root.owner)
            )
            is_named = context and self._engine.arena_manager.arenas.get_by_address(root.owner)["binder"]
            context_name = f"the load context {context.display_name}" if context and is_named else "emitted code"
            return f"what {context_name} refers to", None, RootKind.CONTEXT
        return f"the runtime's {get_symbol_key(name)}", None, None


def _classify_root(fields: list[Field | None], types: list[Type], kind: RootKind | None) -> RootKind:
    """Return the most specific `RootKind` that the `fields` and `types` of a path indicate.

    `kind` is the kind already known for the root, if any, and is the fallback.
    """
    if any(type_.core_name in _TIMER_TYPES for type_ in types):
        return RootKind.TIMER
    if any(map(_is_event, fields)):
        return RootKind.EVENT
    if kind in (None, RootKind.REFLECTION) and any(
        word in path_type.short_name for path_type in types for word in _TABLE_TYPE_WORDS
    ):
        return RootKind.CACHE
    return kind or RootKind.FIELD


def _collapse_repeated_steps(steps: list[Step]) -> tuple[Step, ...]:
    """Merge consecutive equal `steps`, so that a linked list is one step."""
    runs = [(step, len(list(run))) for step, run in groupby(steps)]
    return tuple([step if count == 1 else Step(f"{step.via} ({count} times)", step.target) for step, count in runs])


def _get_group_key(root: Root) -> tuple[object, ...]:
    """Return the grouping key of `root`, which ignores indices and the path steps inside a table."""
    outside = takewhile(lambda step: not any(word in step.target for word in _TABLE_TYPE_WORDS), root.path)
    name = root.path[0].target if root.kind is RootKind.HANDLE else root.name
    return root.kind, name, *[_NUMBER.sub("", step.via) for step in outside]


@request_handler(root_paths.report_root_paths)
def _report_root_paths(engine: Engine, search: int, receiver: int) -> None:
    arena_manager = engine.arena_manager
    record = view_struct(root_paths.RootPathSearch, search)["target"]
    if not arena_manager.arenas.is_open(record):  # Another thread's collection has unloaded it since.
        return
    arena = arena_manager.arenas.get_by_address(record)
    roots = tuple(_RootPathFormatter(engine, search).iterate_roots())
    state = PluginState.DRAINING if any(root.kind is RootKind.THREAD for root in roots) else PluginState.IDLE
    report = UnloadReport(arena_manager.contexts[arena].display_name, state, roots)
    if receiver:
        arena_manager.reports[receiver] = report
    else:
        is_json = engine.provider.options.explain_unloads == "json"
        print(json.dumps(report.as_dict()) if is_json else f"domicile: {report}", file=sys.stderr, flush=True)
