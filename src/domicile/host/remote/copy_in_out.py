"""Copy-in/copy-out marshalling of collections and buffers: the parent sends copies, and the child reports changes."""

import operator
from collections.abc import Callable, Mapping, MutableMapping, MutableSet, Set
from functools import partial
from itertools import count
from types import MappingProxyType
from typing import Any

from domicile.bridge.conversions.buffers import (
    BufferCopy,
    BufferReference,
    check_masked_array,
    find_memoryview,
    get_format_code,
    write_patches,
)
from domicile.bridge.conversions.primitives import NAMES_BY_CODE
from domicile.bridge.conversions.sequences import is_item_collection, needs_write_back, write_sequence
from domicile.bridge.patches import Patch, Snapshot, apply_patches
from domicile.errors import Error
from domicile.host.finalizers import WeakValueTable
from domicile.host.remote.protocol import Tag
from domicile.host.remote.wire import ProtocolError, Tagged, check_frame_size

TAGS = (Tag.LIST, Tag.SET, Tag.DICTIONARY, Tag.BUFFER, Tag.COPIED_ARGUMENT)

# An argument's index, its new items, and either the removed keys or a sequence's unchanged indexes.
Change = tuple[int, Any, tuple[Any, ...]]

_buffer_serials = count()
_MAX_HASH_COLLISIONS = 4096
_ITEMWISE_FORMATS = ("O", "w")  # Buffers of objects and text, which are marshalled as lists.


def _serialize_container(value: Any, index: int | None) -> Tagged:
    if isinstance(value, Mapping):
        return Tag.DICTIONARY, (index, tuple(value), tuple(value.values()))
    return Tag.SET if isinstance(value, Set) else Tag.LIST, (index, tuple(value))


def _validate_keys(keys: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return `keys` after checking that their hash collisions do not exceed the limit.

    Excessive collisions would make insertion take quadratic time.
    """
    if type(keys) is not tuple:
        raise ProtocolError(f"collection keys must be a tuple, not {type(keys).__name__}")
    if len(keys) > _MAX_HASH_COLLISIONS and len(keys) - len(set(map(hash, keys))) > _MAX_HASH_COLLISIONS:
        raise ProtocolError(
            f"at most {_MAX_HASH_COLLISIONS} of a collection's `keys` may have colliding hashes, but "
            f"{len(keys) - len(set(map(hash, keys)))} of {len(keys)} do"
        )
    return keys


class ExportedBuffer:
    """A parent's buffer that was copied to the child. `synced_content` is its content at the last synchronisation."""

    _remote_methods = ("read", "write")  # The methods that the child may call after it retains the buffer.

    def __init__(self, view: memoryview) -> None:
        self.code = get_format_code(view)
        if self.code not in NAMES_BY_CODE:
            raise TypeError(
                f"a buffer of {view.format!r} cannot cross to an isolated domain: the format must be one of "
                f"{', '.join(NAMES_BY_CODE)}"
            )
        if view.ndim > 1 and not view.nbytes:
            raise TypeError(
                f"an empty buffer of shape {view.shape} cannot cross to an isolated domain: `view.ndim` must be 1, not "
                f"{view.ndim}"
            )
        check_frame_size(view.nbytes)
        self._target: memoryview | BufferReference = view
        self.synced_content: Snapshot = view.tobytes()
        self.is_read_only, self.serial, self._item_size = view.readonly, next(_buffer_serials), view.itemsize

    def release_view(self) -> None:
        """Replace the memory view, which must not outlive the call, with a reference to the buffer's owner."""
        if isinstance(self._target, memoryview):
            self._target = BufferReference(self._target)

    def read(self) -> tuple[Patch, ...]:
        """Return the blocks that differ from `synced_content`."""
        patches = self._target.read_patches(self.synced_content) if isinstance(self._target, BufferReference) else []
        if patches:
            self.synced_content = apply_patches(self.synced_content, patches)
        return tuple(patches)

    def write(self, content: bytes, offset: int = 0) -> None:
        if (
            self.is_read_only
            or (type(content), type(offset)) != (bytes, int)
            or not 0 <= offset <= len(self.synced_content) - len(content)
            or (offset | len(content)) % self._item_size
        ):
            raise ProtocolError(
                "invalid buffer write: the buffer is read-only"
                if self.is_read_only
                else f"invalid buffer write: content and offset must be bytes and int, "
                f"not {type(content).__name__:.80} and {type(offset).__name__:.80}"
                if (type(content), type(offset)) != (bytes, int)
                else f"invalid buffer write: {len(content)} bytes at offset {hex(offset):.20} must be within "
                f"{len(self.synced_content)} bytes and aligned to {self._item_size}"
            )
        patches = [(offset, content)]
        try:
            if isinstance(self._target, memoryview):
                write_patches(self._target, self.synced_content, patches)
            else:
                self._target.write_patches(self.synced_content, patches)
        finally:
            is_complete = len(content) == len(self.synced_content)
            self.synced_content = content if is_complete else apply_patches(self.synced_content, patches)

    def replace_content(self, content: bytes) -> None:
        if type(content) is not bytes or len(content) != len(self.synced_content):
            raise ProtocolError(
                f"invalid buffer write: content must be {len(self.synced_content)} bytes, not "
                f"{len(content) if type(content) is bytes else type(content).__name__[:80]}"
            )
        self.write(content)


class _RemoteBuffer:
    """The child's proxy for an `ExportedBuffer` that the child has retained."""

    def __init__(self, proxy: Any) -> None:
        self._proxy = proxy

    def read_patches(self, snapshot: Snapshot) -> list[Patch]:
        return list(self._call_parent("read"))

    def write_patches(self, snapshot: Snapshot, patches: list[Patch]) -> None:
        """Send `patches` in one request, with the unchanged content of `snapshot` between them."""
        start, end = min(patches)[0], max(offset + len(content) for offset, content in patches)
        merged = apply_patches(snapshot[start:end], [(offset - start, content) for offset, content in patches])
        self._call_parent("write", bytes(merged), start)

    def _call_parent(self, name: str, *arguments: bytes | int) -> Any:
        if self._proxy is None:
            raise BufferError(
                "the host abandoned the call that passed this buffer, so the buffer is no longer accessible"
            )
        return self._proxy._invoke_remote_method(name, *arguments)


class SentArguments:
    """The parent's record of the arguments that one call copied. Each is identified by its index in `originals`."""

    __slots__ = ("_buffers", "_indexes", "_writable_buffers", "new_class_count", "originals")

    def __init__(self, writable_buffers: WeakValueTable[int, ExportedBuffer]) -> None:
        """Create an empty record of copied arguments.

        `writable_buffers` maps serial numbers to the writable buffers of the endpoint's unfinished calls.
        """
        self.new_class_count = 0  # The number of proxy classes that the reply has created.
        self.originals: list[Any] = []
        self._indexes: dict[int, int] = {}
        self._buffers: dict[int, ExportedBuffer] = {}
        self._writable_buffers = writable_buffers

    def serialize_value(self, value: Any) -> Tagged | None:
        if id(value) in self._indexes:
            return Tag.COPIED_ARGUMENT, (self._indexes[id(value)],)
        view, index = find_memoryview(value), len(self.originals)
        if error := check_masked_array(value):
            raise error
        if view is not None and view.ndim and not view.format.endswith(_ITEMWISE_FORMATS):
            self._buffers[index] = buffer = ExportedBuffer(view)
            if not view.readonly:
                self._writable_buffers[buffer.serial] = buffer
            fields = index, buffer.synced_content, buffer.code, view.shape, view.readonly, buffer.serial
            tagged: Tagged = Tag.BUFFER, fields
        elif not is_item_collection(value):
            return None
        elif isinstance(value, MutableSet | MutableMapping) or needs_write_back(value):
            tagged = _serialize_container(value, index)
        else:
            return _serialize_container(value, None)
        self._indexes[id(value)] = index
        self.originals.append(value)
        return tagged

    def deserialize_value(self, tag: int, fields: tuple[Any, ...]) -> Any:
        if tag == Tag.COPIED_ARGUMENT:
            return self.originals[fields[0]]
        if tag == Tag.BUFFER:
            raise ProtocolError(
                "`tag` must not be Tag.BUFFER in a value from the child: only the parent may send a buffer"
            )
        if tag == Tag.DICTIONARY:
            return dict(zip(_validate_keys(fields[1]), tuple.__iter__(fields[2]), strict=True))
        return set(_validate_keys(fields[1])) if tag == Tag.SET else list(tuple.__iter__(fields[1]))

    def _prepare_write(self, index: int, new_items: Any, keys: tuple[Any, ...]) -> Callable[[], None]:
        original = self.originals[index]
        if index in self._buffers:
            return partial(self._buffers[index].replace_content, new_items)
        expected_type: type = dict if isinstance(original, Mapping) else set if isinstance(original, Set) else list
        if type(new_items) is not expected_type or index < 0:
            raise TypeError
        write: Any = (
            _write_mapping if type(new_items) is dict else _write_set if type(new_items) is set else write_sequence
        )
        return partial(write, original, new_items, set(_validate_keys(keys)))

    def write_back_changes(self, changes: tuple[Change, ...]) -> None:
        """Apply `changes` to the original arguments.

        All changes are validated first, so that an exception from a collection is not reported as a protocol violation.
        """
        try:
            writes = [self._prepare_write(*change) for change in tuple.__iter__(changes)]
        except (LookupError, TypeError, ValueError) as error:
            raise ProtocolError(
                "`changes` must be a tuple of argument indexes with content of each argument's type, but got a "
                f"{type(changes).__name__:.80} that does not match a copied argument ({type(error).__name__})"
            ) from None
        for write in writes:
            write()


def _write_set(original: MutableSet[Any], added: set[Any], removed: set[Any]) -> None:
    original -= removed
    original |= added


def _write_mapping(original: MutableMapping[Any, Any], written: dict[Any, Any], removed: set[Any]) -> None:
    for key in removed:
        original.pop(key, None)
    for key, item in written.items():
        original[key] = item


class ReceivedArguments:
    """The child's copies of the arguments of one call."""

    __slots__ = ("__weakref__", "_call_parent_service", "_indexes", "_snapshots", "copies")

    def __init__(self, call_parent_service: Callable[..., Any]) -> None:
        self._call_parent_service = call_parent_service
        self.copies: dict[int, Any] = {}
        self._snapshots: dict[int, Any] = {}
        self._indexes: dict[int, int] = {}

    def serialize_value(self, value: Any) -> Tagged | None:
        if id(value) in self._indexes:
            return Tag.COPIED_ARGUMENT, (self._indexes[id(value)],)
        if type(value) in (bytearray, memoryview):
            return Tag.SUBCLASS, (bytes(value),)
        return _serialize_container(value, None) if type(value) in (list, set, frozenset, dict) else None

    def deserialize_value(self, tag: int, fields: tuple[Any, ...]) -> Any:
        index, *parts = fields
        if tag == Tag.COPIED_ARGUMENT:
            if index not in self.copies:
                raise Error(
                    "a collection argument must be acyclic to cross to an isolated domain, but it contains itself"
                )
            return self.copies[index]
        value: Any
        if tag == Tag.BUFFER:
            content, code, shape, is_read_only, serial = parts
            value = memoryview(content if is_read_only else BufferCopy(content))
            value = value.cast(code, shape) if len(shape) > 1 else value.cast(code)
            if not is_read_only:
                self._snapshots[index] = content
                value.obj.retain = partial(_retain_buffer, self._call_parent_service, serial, self._snapshots, index)
        else:
            value = dict(zip(*parts, strict=True)) if tag == Tag.DICTIONARY else parts[0]
            if index is None:
                return (
                    MappingProxyType(value) if tag == Tag.DICTIONARY else frozenset(value) if tag == Tag.SET else value
                )
            value = {Tag.LIST: list, Tag.SET: set, Tag.DICTIONARY: dict}[tag](value)
            self._snapshots[index] = value.copy()
        self.copies[index], self._indexes[id(value)] = value, index
        return value

    def adopt_copies(self, earlier: ReceivedArguments) -> None:
        self.copies, self._snapshots, self._indexes = earlier.copies, earlier._snapshots, earlier._indexes

    def collect_changes(self) -> tuple[Change, ...]:
        """Return the changes to the copies since the previous call of this method."""
        differences = [
            (index, _compute_difference(before, self.copies[index])) for index, before in self._snapshots.items()
        ]
        changes = tuple([(index, *difference) for index, difference in differences if difference])
        for index, new_items, _ in changes:
            self._snapshots[index] = new_items if type(new_items) is bytes else self.copies[index].copy()
        return changes


def _retain_buffer(
    call_parent_service: Callable[..., Any], serial: int, contents: dict[int, Any], index: int, copy: BufferCopy
) -> _RemoteBuffer:
    """Retain the parent's buffer `serial` through `call_parent_service`, and return its `_RemoteBuffer`.

    If `copy` differs from its snapshot `contents[index]`, the changes are sent immediately: if sent in the reply, they
    could overwrite later changes.
    """
    buffer = _RemoteBuffer(proxy := call_parent_service("retain_buffer", serial))
    if proxy is not None and copy != (before := contents[index]):
        contents[index] = bytes(copy)
        buffer.write_patches(before, [(0, contents[index])])
    return buffer


def _compute_difference(before: Any, after: Any) -> tuple[Any, tuple[Any, ...]] | None:
    if type(after) is memoryview:
        return None if after.obj == before else (after.tobytes(), ())
    if type(after) is list:
        is_same = len(before) == len(after) and all(map(operator.is_, before, after, strict=True))
        if is_same:
            return None
        return after.copy(), tuple([index for index, item in enumerate(before[: len(after)]) if item is after[index]])
    removed = tuple([key for key in before if key not in after])
    if type(after) is set:
        new_items: Any = after - before
    else:
        new_items = {key: item for key, item in after.items() if key not in before or before[key] is not item}
    return (new_items, removed) if new_items or removed else None
