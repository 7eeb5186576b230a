"""A heap without a runtime, for unit tests of the collector.

The collector's functions are compiled and linked into a region, but no domain starts. There is one thread context and
no engine, and the only stack roots are the words that a test lists.
"""

import ctypes

from domicile.compiler.emitter import Tier
from domicile.engine.units.provider import UnitProvider
from domicile.linker.cache import Cache
from domicile.linker.image import REGION_BYTES, Image
from domicile.linker.region import Region
from domicile.native.context import CARD_SHIFT, set_context
from domicile.native.declarations import bootstrap, c_entry, get_declaration
from domicile.native.host_abi import OLD_GENERATION
from domicile.native.manager_abi import CollectionCause
from domicile.native.objects import ArrayHeader
from domicile.native.primitives import WORD_BYTES, allocate_local, call_indirect
from domicile.native.symbols import STUB_KINDS, get_handle_symbol, get_native_symbol
from domicile.native.types import get_struct_layout
from domicile.runtime.gc import allocation
from domicile.runtime.gc.barriers import write_barrier
from domicile.runtime.gc.collector import CollectionRequest, _collect_with_world_stopped
from domicile.runtime.gc.heap import attach_to_heap, get_mark_pointer, heap, release_heap, reserve_heap
from domicile.runtime.gc.large import initialize_large_space
from domicile.runtime.gc.options import options
from domicile.runtime.gc.sizing import initialize_sizing, sizing
from domicile.runtime.threading.threads import Thread, get_current_thread, threads
from domicile.shim import ffi
from domicile.shim.application import resolve_libraries
from domicile.shim.run_options import RunOptions

ARRAY_HEADER_BYTES = get_struct_layout(ArrayHeader).size
NODE_BYTES = 32
LEFT, RIGHT = 8, 16  # The offsets of a node's reference fields.
_HEAP_LIMIT_BYTES, _NURSERY_BYTES = 8 << 20, 1 << 20


@c_entry
@bootstrap
def _call_with_context(thread: Thread, code: int, first: int, second: int, third: int) -> int:
    set_context(thread)
    return call_indirect(code, first, second, third)


@bootstrap
def _initialize_heap() -> bool:
    if not reserve_heap():
        return False
    options.heap_limit, options.nursery_bytes, options.marker_count = _HEAP_LIMIT_BYTES, _NURSERY_BYTES, 1
    options.poisons = True
    initialize_large_space()
    initialize_sizing()
    threads.first = get_current_thread()
    attach_to_heap(threads.first)
    return True


@bootstrap
def _collect_from_roots(generation: int, roots: int, root_count: int) -> int:
    threads.first.stack_top, threads.first.stack_start = roots, roots + root_count * WORD_BYTES
    request = allocate_local(CollectionRequest)
    request.generation, request.cause = generation, CollectionCause.REQUEST
    _collect_with_world_stopped(request)
    return sizing.old_bytes


@bootstrap
def _is_marked(address: int) -> bool:
    return get_mark_pointer(address)[0] != 0


@bootstrap
def _is_card_dirty(address: int) -> bool:
    return heap.cards[address >> CARD_SHIFT] != 0


@bootstrap
def _get_budget() -> int:
    return heap.budget


def load_word(address):
    return ctypes.c_int64.from_address(address).value


def store_word(address, value):
    """Store `value` at `address` without a write barrier."""
    ctypes.c_int64.from_address(address).value = value


class CollectorImage:
    """The linked code and types, which all heaps share."""

    def __init__(self):
        # No code cache: its keys do not cover the native functions of this file.
        self._provider = UnitProvider(resolve_libraries({}, None, {}, lambda _: True), RunOptions(), Cache(None))
        self.system = self._provider.system
        self.image = Image(self._provider.get_unit)
        self.link_function(allocation._allocate_bytes_slow)  # No engine would resolve its stub.

    def link_function(self, function):
        """Compile and link the native `function`, and return its symbol name."""
        name = get_native_symbol(get_declaration(function)).name
        if name[0] in STUB_KINDS and name not in self.image.final_code:
            self.image.install_code(name, self._provider.get_code_at_tier(name, Tier.OPTIMIZED))
        return name


class NativeHeap:
    """An initially empty GC heap that collects only on request, and poisons freed memory.

    Each object is represented by its address.
    """

    def __init__(self, collector_image):
        self._collector_image = collector_image
        self._region = Region(collector_image.image)
        self._thread = ctypes.create_string_buffer(get_struct_layout(Thread).size)
        self.system = collector_image.system
        assert self.call_function(_initialize_heap)

    def close(self):
        self.call_function(release_heap)
        ffi.release_memory(self._region.base, REGION_BYTES)

    def call_function(self, function, *arguments):
        """Call the native `function` with up to three word `arguments`, and return its result."""
        entry, code = (
            self._region.resolve_symbol(self._collector_image.link_function(callee))
            for callee in (_call_with_context, function)
        )
        result = ffi.call_function(entry, self._thread, code, *arguments, *[0] * (3 - len(arguments)))
        return bool(result & 1) if function.__annotations__["return"] is bool else result

    def _call_allocator(self, function, type_, *arguments):
        assert self.call_function(_get_budget) > 0, "the nursery is exhausted: collect before allocating more"
        return self.call_function(function, self._region.resolve_symbol(get_handle_symbol(type_).name), *arguments)

    def allocate_object(self, type_):
        return self._call_allocator(allocation.allocate_object, type_)

    def allocate_node(self, left=0, right=0):
        """Allocate an object of NODE_BYTES whose fields reference `left` and `right`."""
        pair = self.system.get_core_type("System.Tuple`2")
        node = self.allocate_object(pair.instantiate_type(self.system.object, self.system.object))
        self.store_reference(node + LEFT, left)
        self.store_reference(node + RIGHT, right)
        return node

    def allocate_array(self, element_name, length):
        """Allocate a vector of `length` elements of the CoreLib type `element_name`."""
        array_type = self.system.get_array_type(self.system.get_core_type(element_name), 0)
        return self._call_allocator(allocation.allocate_array, array_type, length)

    def store_reference(self, address, reference):
        store_word(address, reference)
        self.call_function(write_barrier, address)

    def collect_young(self, *roots):
        """Run a young collection with the stack words `roots`, and return the total bytes of old objects."""
        return self._run_collection(0, roots)

    def collect_full(self, *roots):
        """Run a full collection with the stack words `roots`, and return the total bytes of live objects."""
        return self._run_collection(OLD_GENERATION, roots)

    def _run_collection(self, generation, roots):
        return self.call_function(_collect_from_roots, generation, (ctypes.c_int64 * len(roots))(*roots), len(roots))

    def filter_marked_objects(self, *objects):
        """Return the marked subset of `objects`. After a collection, the marked objects are the survivors."""
        return {address for address in objects if self.call_function(_is_marked, address)}

    def is_card_dirty(self, address):
        return self.call_function(_is_card_dirty, address)
