"""Converts NumPy arrays and other buffers to spans, memories and arrays."""

import sys
from array import ArrayType
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

from domicile.bridge.call_types import CallScope, Conversion
from domicile.bridge.conversions import primitives
from domicile.bridge.conversions.primitives import INTERFACE_COST, OBJECT_COST
from domicile.bridge.patches import Patch, PatchFinder, Snapshot, apply_patches
from domicile.bridge.type_metadata import TypeMetadata
from domicile.shim import ffi
lazy from domicile.bridge.protocols import ConversionContext

# In order of preference.
_ZERO_COPY_TYPES = ("System.ReadOnlySpan`1", "System.Span`1", "System.ReadOnlyMemory`1", "System.Memory`1")
_MAX_ITEM_COUNT = (1 << 31) - 1
_NATIVE_ORDER = "@=<"
_BLOCK_BYTES = 1 << 14
_FLATTENING_COST = len(_ZERO_COPY_TYPES) + 1  # Makes an array of the buffer's rank preferable to a span.
_UNSIGNED_CODES: dict[int, Any] = {1: "B", 2: "H", 4: "I", 8: "Q"}


class MemoryRange(NamedTuple):
    """The address and length of a span that a callback returns. The callback's object keeps the memory alive."""

    address: int
    length: int


class RetainedBuffer(Protocol):
    """A writable buffer whose array .NET has retained."""

    def read_patches(self, snapshot: Snapshot) -> list[Patch]:
        """Return the blocks of the buffer that differ from `snapshot`."""

    def write_patches(self, snapshot: Snapshot, patches: list[Patch]) -> None:
        """Write to the buffer each item of `patches` that differs from the corresponding item of `snapshot`."""


class BufferCopy(bytearray):
    """A copy of a buffer in another process. Changes are sent to the original until the call or its task completes."""

    # Returns the source buffer, which receives changes made after the call.
    retain: Callable[[BufferCopy], RetainedBuffer]


class BufferReference:
    """A reference to a buffer that holds no export, since an export would prevent resizing or closing the buffer."""

    def __init__(self, view: memoryview) -> None:
        self._exporter: Any = view
        self._layout = view.nbytes, view.itemsize
        self._slice: slice | None = None
        self._patch_finder = PatchFinder(is_private_memory=view.c_contiguous and _is_private_memory(view))
        if view.obj is None or (full_view := find_memoryview(view.obj)) is None:
            return
        if view.c_contiguous and full_view.c_contiguous and view.nbytes and not full_view.readonly:
            start = ffi.get_buffer_address(view) - ffi.get_buffer_address(full_view)
            if not 0 <= start <= full_view.nbytes - view.nbytes:
                return
            self._slice, self._item_code = slice(start, start + view.nbytes), _UNSIGNED_CODES[view.itemsize]
            self._exporter, self._layout = view.obj, (full_view.nbytes, full_view.itemsize)

    def _open_view(self) -> memoryview | None:
        """Return a view of the buffer, or None if it has been resized, closed or made read-only."""
        view = find_memoryview(self._exporter)
        if view is None or view.readonly or (view.nbytes, view.itemsize) != self._layout:
            return None
        return view.cast("B")[self._slice].cast(self._item_code) if self._slice else view

    def read_patches(self, snapshot: Snapshot) -> list[Patch]:
        if (view := self._open_view()) is None or not view.nbytes:
            return []
        content = view.cast("B") if view.c_contiguous else memoryview(bytearray(view))
        return self._patch_finder.find_patches(content, snapshot)

    def write_patches(self, snapshot: Snapshot, patches: list[Patch]) -> None:
        if (view := self._open_view()) is None:
            raise BufferError(
                f"the {type(self._exporter).__name__} argument must stay writable and {self._layout[0]} bytes long to "
                "receive .NET's changes, but it has since been resized, closed or made read-only"
            )
        write_patches(view, snapshot, patches)


def find_memoryview(value: Any) -> memoryview | None:
    # NumPy's datetime and timedelta scalars export their raw bytes.
    if getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M"):
        return None
    try:
        return memoryview(value)
    except TypeError, ValueError:
        return None


def check_masked_array(value: Any) -> Exception | None:
    if (masked := sys.modules.get("numpy.ma")) and masked.is_masked(value) and value.ndim:
        return ValueError("the array has masked items, which .NET cannot represent; call filled() first")
    return None


def _get_owner(view: memoryview) -> object:
    """Return the object that owns the memory of `view`, through any intermediate views."""
    owner: Any = view.obj
    while (inner := owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)) is not None:
        owner = inner
    return owner


def _is_private_memory(view: memoryview) -> bool:
    """Return whether the owner of `view` has allocated its memory, which therefore has no other mapping."""
    owner = _get_owner(view)
    return isinstance(owner, bytearray | ArrayType) or getattr(getattr(owner, "flags", None), "owndata", False) is True


def get_format_code(view: memoryview) -> Any:
    """Return the item format of `view`.

    `memoryview.cast` accepts it if the items are primitives in native byte order.
    """
    code = view.format.lstrip(_NATIVE_ORDER)
    return {"l": "i", "L": "I"}.get(code, code) if view.itemsize == 4 else code


def _find_item_type_name(view: memoryview) -> str | None:
    return primitives.NAMES_BY_CODE.get(get_format_code(view))


def _merge_changes(target: memoryview, before: bytes, after: bytes, item_size: int) -> None:
    """Write to the bytes `target` each item of `after` that differs from the corresponding item of `before`.

    Each item is `item_size` bytes long.
    """
    for start in range(0, len(before), _BLOCK_BYTES):
        block = slice(start, start + _BLOCK_BYTES)
        if (old := before[block]) == (new := after[block]):
            continue
        if old == target[block].tobytes():
            target[block] = new
            continue
        old_items, new_items, items = [
            memoryview(content).cast(_UNSIGNED_CODES[item_size]) for content in (old, new, target[block])
        ]
        for index, item in enumerate(new_items):
            if item != old_items[index]:
                items[index] = item


def write_changes(view: memoryview, before: bytes | None, after: bytes | memoryview) -> None:
    """Write the bytes `after` to the buffer `view`.

    If `before` is given, write only the items that differ from `before`, to preserve concurrent changes.
    """
    content = view.cast("B") if view.c_contiguous else memoryview(bytearray(view))
    if before is None:
        content[:] = memoryview(after).cast("B")
    else:
        _merge_changes(content, before, bytes(after), view.itemsize)
    if view.c_contiguous:
        return
    # Slice assignment supports only rank 1 and native formats.
    original, source = view.tobytes(), content.cast(_UNSIGNED_CODES[view.itemsize], view.shape or ())
    ffi.call_function("PyObject_CopyData", id(view), id(source), keeps_gil=True)
    if view.tobytes() != content.tobytes():
        source = memoryview(original).cast(_UNSIGNED_CODES[view.itemsize], view.shape or ())
        ffi.call_function("PyObject_CopyData", id(view), id(source), keeps_gil=True)
        raise TypeError(
            "cannot write the call's changes back to the buffer `view`: expected distinct items, but its strides "
            f"{view.strides} overlap"
        )


def write_patches(view: memoryview, snapshot: Snapshot, patches: list[Patch]) -> None:
    """Write to `view` each item of `patches` that differs from the corresponding item of `snapshot`."""
    if not view.c_contiguous:
        write_changes(view, before := bytes(snapshot), bytes(apply_patches(before, patches)))
        return
    for offset, content in patches:
        block = slice(offset, offset + len(content))
        _merge_changes(view.cast("B")[block], bytes(snapshot[block]), content, view.itemsize)


def infer_array_type(bridge: ConversionContext, value: Any) -> str | None:
    view = find_memoryview(value)
    name = _find_item_type_name(view) if view is not None and view.ndim else None
    return (
        str(bridge.queries.get_array_key(bridge.get_core_key(name), view.ndim)) if name and view is not None else None
    )


class ArrayCopy:
    """An array that is copied from a buffer. Changes that the call makes are written back."""

    def __init__(self, bridge: ConversionContext, view: memoryview, key: str) -> None:
        self._native_types, self._view = bridge.native_types, view
        self.owner_id = id(_get_owner(view))
        self.retained: Any = None  # The `RetainedArray` that takes over the write-back.
        is_only_writer = view.c_contiguous and self.owner_id not in bridge.retention.owner_ids
        # None while the buffer itself serves as the snapshot.
        self._before = None if is_only_writer else view.tobytes()
        bridge.retention.collect_candidates_if_due()  # Before an allocation can promote the candidates.
        self.array = bridge.get_class(key)(*view.shape or ())
        if view.nbytes:
            memoryview(self.array).cast("B")[:] = self._before or view.cast("B")

    def save_snapshot(self) -> None:
        self._before = self._before or self._view.tobytes()

    def retain_buffer(self) -> tuple[RetainedBuffer | None, bytes]:
        """Return a `RetainedBuffer` for the source buffer, and the array's content at the last write-back.

        The first result is None if the buffer is read-only.
        """
        view, exporter = self._view, self._view.obj
        is_whole_bytes = type(exporter) is bytes and len(exporter) == view.nbytes and view.c_contiguous
        content = cast(bytes, exporter) if is_whole_bytes else self._before or view.tobytes()
        if view.readonly:
            return None, content
        return exporter.retain(exporter) if isinstance(exporter, BufferCopy) else BufferReference(view), content

    def has_changed(self) -> bool:
        if self.retained:
            return True
        get_address, before = (
            self._native_types.get_buffer_address,
            self._view if self._before is None else self._before,
        )
        return self._native_types.compare_memory((get_address(self.array), get_address(before), self._view.nbytes))

    def write_back(self) -> None:
        if self.retained:
            self.retained.write_back()
            return
        if self._view.readonly:
            raise TypeError(
                f"the {type(self._view.obj).__name__} argument must be writable to receive the call's changes, but it "
                "is a read-only buffer"
            )
        if (before := self._before) is not None:
            self._before = bytes(self.array)
        write_changes(self._view, before, self._before or memoryview(self.array))


def _copy_to_array(bridge: ConversionContext, value: Any, key: str, scope: CallScope | None) -> Any:
    """Return an array of the type `key` with the content of `value`. Within `scope`, one buffer gives one array."""
    if scope and isinstance(existing_copy := scope.copies.get(id(value)), ArrayCopy):
        return existing_copy.array
    copy = ArrayCopy(bridge, memoryview(value), key)
    if scope:
        scope.copies[id(value)] = copy
        scope.buffers.append((copy.owner_id, copy))
    return copy.array


def _define_manager_class(bridge: ConversionContext, item: str) -> Any:
    class BufferManager(bridge.get_core_class("System.Buffers.MemoryManager`1", item)):  # type: ignore[misc]
        __namespace__ = "Domicile"

        def __init__(self, view: memoryview) -> None:
            self._view, self._range = (
                view,
                MemoryRange(bridge.native_types.get_buffer_address(view), view.nbytes // view.itemsize),
            )

        def GetSpan(self) -> MemoryRange:  # noqa: N802
            return self._range

        def Pin(self, index: int) -> Any:  # noqa: N802
            """Return a handle for the item at `index`, which keeps this manager and its buffer alive."""
            if not 0 <= index <= self._range.length:
                raise bridge.get_core_class("System.ArgumentOutOfRangeException")("elementIndex")
            return bridge.create_memory_handle(self._range.address + index * self._view.itemsize, self)

        def Unpin(self) -> None:  # noqa: N802
            pass

        def Dispose(self, is_disposing: bool = True) -> None:  # noqa: N802
            pass

    return BufferManager


def _find_zero_copy_conversion(bridge: ConversionContext, view: memoryview, target: TypeMetadata) -> Conversion:
    (item,), cost = target.arguments, _ZERO_COPY_TYPES.index(target.core_name) + _FLATTENING_COST * (view.ndim > 1)
    is_read_only, is_span = "ReadOnly" in target.name, "Span" in target.name
    if view.readonly and not is_read_only:
        return TypeError(f"a read-only buffer cannot be a {target.display_name}")
    if not view.c_contiguous and not is_read_only:
        return TypeError(f"a {target.display_name} requires a C-contiguous buffer")

    def convert_buffer(value: Any, scope: CallScope | None) -> Any:
        view = memoryview(value)
        full_view = view if view.c_contiguous else memoryview(view.tobytes()).cast(get_format_code(view))
        if scope and not is_read_only:
            scope.buffers.append((id(_get_owner(view)), None))
        if is_span and not scope:
            items = full_view.cast("B").cast(get_format_code(view)) if view.nbytes else memoryview(b"")
            return _copy_to_array(bridge, items, bridge.queries.get_array_key(item, 1), None)
        if is_span and scope:
            scope.keep_alive.append(full_view)
            return bridge.native_types.get_buffer_address(full_view), view.nbytes // view.itemsize
        is_awaited = scope and scope.overload and bridge.get_metadata(scope.overload.result).is_awaitable
        if isinstance(view.obj, BufferCopy) and not is_read_only and not is_awaited:
            raise TypeError(
                f"a {target.display_name} in an isolated domain cannot keep a buffer after the call returns: the "
                "argument must be read-only unless the method returns an awaitable, but got a writable buffer\n"
                "  help: pass a .NET array"
            )
        memory = bridge.peers.get_internal_class(("manager", item), lambda: _define_manager_class(bridge, item))(
            full_view
        ).Memory
        return bridge.conversions.convert_value(memory, bridge.get_core_key(target.core_name, item))

    return cost, convert_buffer


def find_buffer_conversion(bridge: ConversionContext, value: Any, key: str, target: TypeMetadata) -> Conversion | None:
    """Return the conversion of the buffer `value` to the type `key`, whose metadata is `target`, or None.

    A different item type is an error, since changes to a converted copy could not be written back.
    """
    if isinstance(value, MemoryRange) and target.name.endswith("Span"):
        return 0, lambda window, _: tuple(window)
    if error := check_masked_array(value):
        return error
    view = find_memoryview(value)
    if view is None or not view.ndim or view.format == "O":
        return None
    is_zero_copy, name = target.core_name in _ZERO_COPY_TYPES, _find_item_type_name(view)
    item = target.item if target.category == "array" else target.arguments[0] if is_zero_copy else None
    if item:
        code = primitives.CODES.get(bridge.get_metadata(item).core_name)
        if not code:
            return None
        if not name or primitives.CODES[name] != code:
            actual_name = name.removeprefix("System.") if name else repr(view.format)
            return TypeError(f"expected a buffer of {bridge.get_metadata(item).name}, not of {actual_name}")
    if view.nbytes // view.itemsize > _MAX_ITEM_COUNT:
        return OverflowError(f"the buffer has {view.nbytes // view.itemsize} items; the limit is {_MAX_ITEM_COUNT}")
    if is_zero_copy:
        return _find_zero_copy_conversion(bridge, view, target)
    array = key if item else infer_array_type(bridge, value)
    if not array or not bridge.can_cast(array, key):
        return None
    if not item and target.arguments not in ((), (bridge.get_metadata(array).item,)):
        return None  # The CLR casts an `int[]` to `IList<uint>`, which would reinterpret the items.
    if bridge.get_metadata(array).rank != view.ndim:
        return TypeError(f"expected a buffer of {bridge.get_metadata(array).rank} dimensions, not of {view.ndim}")
    cost = len(_ZERO_COPY_TYPES) if item else OBJECT_COST if target.core_name == "System.Object" else INTERFACE_COST
    return cost, lambda buffer, scope: _copy_to_array(bridge, buffer, array, scope)
