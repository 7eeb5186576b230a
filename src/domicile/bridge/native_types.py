"""The Python types and functions for one domain's native entry points, and the inline caches that they use."""

import _ctypes
import struct
import threading
from array import array
from collections.abc import Callable, Sequence
from types import CoroutineType
from typing import Any

from domicile.bridge.type_metadata import OUTPUT_FLAG, GateState, MarshalKind, MetadataProvider
from domicile.shim import ffi
from domicile.shim.native_records import NativeRecord
lazy from domicile.bridge.unload_gates import Gate

# From CPython's stable ABI.
_TYPE_SLOTS = {"getbuffer": 1, "releasebuffer": 2, "call": 50, "dealloc": 52, "descr_get": 54, "descr_set": 55}
_TYPE_SLOTS |= {"setattro": 69, "members": 72, "iter": 62, "iternext": 63}
_BASE_TYPE, _HAS_VECTORCALL, _METHOD_DESCRIPTOR = 1 << 10, 1 << 11, 1 << 17
_OBJECT_MEMBER, _WORD_MEMBER, _READ_ONLY = 16, 19, 1
_ONE_ARGUMENT = 0x8

# CPython keeps the addresses of these names.
_MEMBER_FIELDS = {b"_vectorcall": _WORD_MEMBER, b"_inline_cache": _WORD_MEMBER}
_MEMBER_FIELDS |= dict.fromkeys((b"_binder", b"_receiver", b"_other"), _OBJECT_MEMBER)
_VECTORCALL_OFFSET, _PYTHON_VALUE, _SERVICE_NAME = b"__vectorcalloffset__", b"_clr_python_value", b"service"
_RETENTION_EPOCH = b"_clr_retention_epoch"

_MAX_CACHE_ENTRIES = 32
_BYTES_HEADER = bytes.__basicsize__ - 1

Guard = tuple[type, tuple[int, int] | None]
ArgumentSource = tuple[int, int, Any]  # A `MarshalKind`, the index of an argument or -1, and the constant value for -1.


def _get_bytes_address(content: bytes) -> int:
    return id(content) + _BYTES_HEADER


def _steal_reference(address: int) -> Any:
    """Return the object at `address`, taking ownership of the new reference that a CPython function returned."""
    value = _ctypes.PyObj_FromPtr(address)
    _ctypes.Py_DECREF(value)
    return value


class InlineCache:
    """The linked list of cache entries of one member. Other threads may be using an entry unless its gate is idle."""

    def __init__(self, native_types: NativeTypes) -> None:
        self.head = array("q", [0])
        self._native_types = native_types
        self._entries: list[tuple[bytes, Sequence[Gate], object]] = []

    def add_entry(
        self,
        code: int,
        keeps_gil: bool,
        result: int,
        sources: Sequence[ArgumentSource],
        count: int,
        names: tuple[str, ...] = (),
        guards: Sequence[Guard] = (),
        gates: Sequence[Gate] = (),
        limit: GateState = GateState.OPEN,
    ) -> None:
        if len(self._entries) >= _MAX_CACHE_ENTRIES:
            return
        pack = self._native_types.pack_record
        packed_guards = b""
        for type_, bounds in guards:
            low, high = bounds or (0, 0)
            packed_guards += pack("Guard", type=id(type_), is_ranged=bool(bounds), low=low, high=high)
        output_count = sum(bool(marshal_kind & OUTPUT_FLAG) for marshal_kind, _, _ in sources)
        addresses = array("q", [*[gate.record.address for gate in gates], 0]).tobytes()
        entry = pack(
            "CacheEntry",
            gates=_get_bytes_address(addresses) if gates else 0,
            gate_limit=limit,
            argument_count=count,
            names=id(names) if names else 0,
            guard_count=len(guards),
            guards=_get_bytes_address(packed_guards),
            code=code,
            keeps_gil=keeps_gil,
            result=result,
            output_count=output_count and output_count + (result not in (MarshalKind.VOID, MarshalKind.NEW)),
            source_count=len(sources),
        )
        entry += b"".join(
            [
                pack("ArgumentSource", marshal_kind=marshal_kind, source=source, default=id(value))
                for marshal_kind, source, value in sources
            ]
        )
        with self._native_types.cache_lock:
            _link_entry(entry, self.head[0])
            self._entries.append((entry, gates, (packed_guards, names, guards, sources, addresses)))
            self.head[0] = _get_bytes_address(entry)

    def evict_entries(self, gate: Gate) -> None:
        """Remove the entries that use the closed `gate`, to free capacity for the next plugin version's entries."""
        with self._native_types.cache_lock:
            if not gate.record["calls"]:
                remaining, next_address = [record for record in self._entries if gate not in record[1]], 0
                for entry, _, _ in remaining:
                    _link_entry(entry, next_address)
                    next_address = _get_bytes_address(entry)
                self.head[0] = next_address
                self._entries = remaining


def _link_entry(entry: bytes, next_address: int) -> None:
    """Store `next_address` in the first word of `entry`."""
    ffi.view_memory(_get_bytes_address(entry), 8).cast("q")[0] = next_address


class NativeTypes:
    def __init__(self, source: MetadataProvider, member_base: type) -> None:
        """Create the Python types from the entry points and struct layouts of `source`.

        `member_base` is the base class of the function, method and property types.
        """
        entry_offsets, self._layouts = source.queries.get_native_interface()
        self._token = source.token
        self.cache_lock = threading.RLock()
        self.addresses = {name: source.base + offset for name, offset in entry_offsets.items()}
        self.interpreter = NativeRecord(self._layouts["Interpreter"], self.addresses["python"])
        self.object_wrapper = self._create_wrapper_type(object, dealloc="free_wrapper", setattro="set_attribute")
        self.exception_wrapper = self._create_wrapper_type(Exception, dealloc="free_exception")
        buffer = {"getbuffer": "export_array", "releasebuffer": "release_array"}
        self.buffer = self._create_type("Buffer", self.object_wrapper, 0, _BASE_TYPE, [], buffer)
        self.function = self._create_member_type("Function", member_base, _HAS_VECTORCALL)
        self.method = self._create_member_type(
            "Method", member_base, _HAS_VECTORCALL | _METHOD_DESCRIPTOR, descr_get="bind_method"
        )
        self.property = self._create_member_type(
            "Property", member_base, 0, descr_get="get_property", descr_set="set_property"
        )
        self.static_property = self._create_member_type(
            "StaticProperty", member_base, 0, descr_get="get_static_property", descr_set="set_property"
        )
        self.iterator = self._create_member_type(
            "Iterator", member_base, 0, iter="PyObject_SelfIter", iternext="get_next_item"
        )
        self.get_buffer_address: Callable[[object], int] = self._create_builtin("get_buffer_address")
        self.compare_memory: Callable[[tuple[int, int, int]], bool] = self._create_builtin("compare_memory")
        self.clear_call_frames: Callable[[None], None] = self._create_builtin("clear_call_frames")
        self.weaken_handle: Callable[[object], bool] = self._create_builtin("weaken_handle")
        self.find_frame: Callable[[tuple[int, int]], tuple[int, int] | None] = self._create_builtin("find_frame")

    def create_record(self, name: str) -> NativeRecord:
        return NativeRecord(self._layouts[name])

    def pack_record(self, name: str, /, **fields: int) -> bytes:
        record = self.create_record(name)
        for field, value in fields.items():
            record[field] = value
        return bytes(record.content)

    def initialize_interpreter(self, engine_thread: int, **hooks: object) -> None:
        """Write the native `Interpreter` struct, with `hooks` and the thread id `engine_thread`.

        The caller must keep `hooks` alive.
        """
        objects: dict[str, object] = {"none": None, "true": True, **hooks}
        objects |= {"stop_iteration": StopIteration, "buffer_error": BufferError, "recursion_error": RecursionError}
        types = bool, int, float, str, tuple, Exception, CoroutineType
        objects |= {f"{type_.__name__.lower()}_type": type_ for type_ in types}
        objects |= {"object_wrapper": self.object_wrapper, "exception_wrapper": self.exception_wrapper}
        fields = {name: id(value) for name, value in objects.items()} | {"function_type": id(self.function)}
        content = self.pack_record(
            "Interpreter", exception_header_offset=Exception.__basicsize__, engine_thread=engine_thread, **fields
        )
        ffi.view_memory(self.addresses["python"], len(content))[:] = content

    def create_member(self, type_: type, inline_cache: InlineCache, binder: object, other: object = None) -> Any:
        """Return a new `type_` instance that dispatches through `inline_cache`, which `binder` must keep alive.

        `other` is the unbound form of a method, or a property's setter.
        """
        member = type_()
        member._vectorcall, member._inline_cache = self.addresses["call_member"], inline_cache.head.buffer_info()[0]
        member._binder, member._other = binder, other
        return member

    def bind_receiver(self, function: Any, receiver: object, type_: type | None = None) -> Any:
        bound = self.create_member(type_ or self.function, function._binder.inline_cache, function._binder)
        bound._receiver = receiver
        return bound

    def _create_type(
        self,
        name: str,
        base: type,
        size: int,
        flags: int,
        fields: list[tuple[bytes, int, int, int]],
        slots: dict[str, str],
    ) -> type:
        members = b"".join(
            [struct.pack("PinIP", _get_bytes_address(field), *rest, 0) for field, *rest in fields]
        ) + bytes(40)
        values = {slot: self.addresses.get(entry) or ffi.find_c_symbol(entry) for slot, entry in slots.items()}
        values["members"] = _get_bytes_address(members)
        table = b"".join([struct.pack("iP", _TYPE_SLOTS[slot], value) for slot, value in values.items()]) + bytes(16)
        full_name, bases = f"domicile.{name}".encode(), (base,)
        specification = struct.pack("PiiIP", _get_bytes_address(full_name), size, 0, flags, _get_bytes_address(table))
        new_type: type = _steal_reference(
            ffi.call_function("PyType_FromSpecWithBases", specification, id(bases), keeps_gil=True)
        )
        new_type._clr_token = self._token  # type: ignore[attr-defined]
        return new_type

    def _create_wrapper_type(self, base: type, **slots: str) -> type:
        size, header = self._layouts["WrapperHeader"]
        fields = [(_PYTHON_VALUE, _WORD_MEMBER, base.__basicsize__ + header["python_value"][0], 0)]
        fields.append((_RETENTION_EPOCH, _WORD_MEMBER, base.__basicsize__ + header["retention_epoch"][0], 0))
        return self._create_type("Wrapper", base, base.__basicsize__ + size, _BASE_TYPE, fields, slots)

    def _create_member_type(self, name: str, base: type, flags: int, **slots: str) -> type:
        size, member = self._layouts["Member"]
        fields = [(field, kind, member[field[1:].decode()][0], 0) for field, kind in _MEMBER_FIELDS.items()]
        if flags:
            fields.append((_VECTORCALL_OFFSET, _WORD_MEMBER, member["vectorcall"][0], _READ_ONLY))
            slots["call"] = "PyVectorcall_Call"
        new_type = self._create_type(name, base, size, flags, fields, slots)
        new_type.__doc__ = vars(base)["documentation"]
        return new_type

    def _create_builtin(self, name: str) -> Any:
        definition = struct.pack("PPiP", _get_bytes_address(_SERVICE_NAME), self.addresses[name], _ONE_ARGUMENT, 0)
        owner = definition, self._token
        return _steal_reference(
            ffi.call_function("PyCFunction_NewEx", _get_bytes_address(definition), id(owner), 0, keeps_gil=True)
        )
