"""Unit tests of `runtime/gc/`, on a small heap with hand-listed roots."""

import ctypes
import random
from contextlib import closing

import pytest

from domicile.native.context import CARD_SHIFT
from domicile.native.primitives import WORD_BYTES
from domicile.native.types import get_member_offset
from domicile.runtime.gc.barriers import move_references
from domicile.runtime.gc.finalization import dequeue_finalizable_object, register_finalizer, suppress_finalizer
from domicile.runtime.gc.handles import GcHandle, HandleKind, allocate_handle, free_handle
from domicile.runtime.gc.heap import BLOCK_BYTES, CARD_BYTES, LARGE_OBJECT_BYTES
from support.native_heap import (
    ARRAY_HEADER_BYTES,
    LEFT,
    NODE_BYTES,
    RIGHT,
    CollectorImage,
    NativeHeap,
    load_word,
    store_word,
)

BYTE, OBJECT = "System.Byte", "System.Object"
LARGE_LENGTH = 2 * LARGE_OBJECT_BYTES


@pytest.fixture(scope="module")
def collector_image(toolchain):
    return CollectorImage()


@pytest.fixture
def heap(collector_image):
    with closing(NativeHeap(collector_image)) as native_heap:
        yield native_heap


def get_element_address(array, index):
    return array + ARRAY_HEADER_BYTES + index * WORD_BYTES


def create_handle(heap, kind, target, dependent=0):
    return heap.call_function(allocate_handle, kind, target, dependent)


def read_handle(handle, field="target"):
    return load_word(handle + get_member_offset(GcHandle, field))


def allocate_finalizable_node(heap, left=0):
    node = heap.allocate_node(left)
    heap.call_function(register_finalizer, node, True)
    return node


def drain_finalization_queue(heap):
    return list(iter(lambda: heap.call_function(dequeue_finalizable_object), 0))


class TestMarking:
    def test_only_reachable_objects_survive(self, heap):
        leaf, garbage_leaf = heap.allocate_node(), heap.allocate_node()
        root, garbage = heap.allocate_node(right=leaf), heap.allocate_node(leaf, garbage_leaf)
        assert heap.collect_young(root) == 2 * NODE_BYTES
        assert heap.filter_marked_objects(root, leaf, garbage, garbage_leaf) == {root, leaf}

    def test_cycle_survives_only_while_rooted(self, heap):
        first = heap.allocate_node()
        heap.store_reference(first + LEFT, heap.allocate_node(first))
        assert heap.collect_full(first) == 2 * NODE_BYTES
        assert heap.collect_full() == 0

    def test_old_garbage_survives_until_a_full_collection(self, heap):
        node = heap.allocate_node()
        heap.collect_young(node)
        assert (heap.collect_young(), heap.collect_full()) == (NODE_BYTES, 0)

    def test_primitive_array_is_not_scanned(self, heap):
        array, node = heap.allocate_array(BYTE, 64), heap.allocate_node()
        store_word(get_element_address(array, 0), node)
        heap.collect_young(array)
        assert heap.filter_marked_objects(array, node) == {array}

    @pytest.mark.parametrize("seed", range(3))
    def test_random_mutations_match_a_model(self, heap, seed):
        rng, edges = random.Random(seed), {}
        for round_number in range(8):
            for _ in range(30):
                node = heap.allocate_node()
                assert node not in edges
                edges[node] = {}
            for _ in range(40):
                source, offset, target = rng.choice([*edges]), rng.choice([LEFT, RIGHT]), rng.choice([*edges])
                heap.store_reference(source + offset, target)
                edges[source][offset] = target
            roots = rng.sample([*edges], 10)
            is_full = round_number % 3 == 2
            reachable = [*{*roots, *(() if is_full else heap.filter_marked_objects(*edges))}]
            for node in reachable:
                reachable += {*edges[node].values()} - {*reachable}
            (heap.collect_full if is_full else heap.collect_young)(*roots)
            assert heap.filter_marked_objects(*edges) == set(reachable)
            edges = {node: edges[node] for node in edges if node in reachable}


class TestInteriorPointers:
    @pytest.mark.parametrize("is_old", [False, True], ids=["young", "old"])
    @pytest.mark.parametrize("length", [16, 1000, 6000, LARGE_LENGTH])
    def test_pointer_past_the_last_element_retains_only_its_array(self, heap, length, is_old):
        arrays = [heap.allocate_array(BYTE, length) for _ in range(3)]
        if is_old:
            heap.collect_young(*arrays)
        heap.collect_full(arrays[1] + ARRAY_HEADER_BYTES + length)
        assert heap.filter_marked_objects(*arrays) == {arrays[1]}

    def test_unaligned_pointer_retains_its_object(self, heap):
        nodes = [heap.allocate_node() for _ in range(3)]
        heap.collect_young(nodes[1] + NODE_BYTES - 1)
        assert heap.filter_marked_objects(*nodes) == {nodes[1]}

    def test_words_that_point_to_no_object_are_ignored(self, heap):
        node = heap.allocate_node()
        assert heap.collect_young(0, 1, -1, node + NODE_BYTES, node + 4 * BLOCK_BYTES, node - 4 * BLOCK_BYTES) == 0

    @pytest.mark.parametrize("length", [16, LARGE_LENGTH])
    def test_stale_pointer_does_not_resurrect_a_dead_object(self, heap, length):
        survivor, dead = heap.allocate_node(), heap.allocate_array(BYTE, length)
        heap.collect_young(survivor)
        assert heap.collect_full(survivor, dead, dead + ARRAY_HEADER_BYTES) == NODE_BYTES


class TestSweeping:
    def test_holes_are_zeroed_and_reused_in_address_order(self, heap):
        nodes = [heap.allocate_node() for _ in range(6)]
        heap.collect_young(*nodes[::2])
        assert all(load_word(dead + LEFT) for dead in nodes[1::2])  # Freed objects are poisoned.
        new_arrays = [heap.allocate_array(BYTE, 8) for _ in range(3)]
        assert new_arrays == nodes[1::2]
        assert [load_word(array + ARRAY_HEADER_BYTES) for array in new_arrays] == [0, 0, 0]

    def test_hole_that_is_too_small_is_skipped(self, heap):
        first, _, last = (heap.allocate_node() for _ in range(3))
        heap.collect_young(first, last)
        array = heap.allocate_array(BYTE, NODE_BYTES)
        assert array == last + NODE_BYTES
        heap.collect_young(array + 1)  # Finding the array requires a walk over the skipped hole.
        assert heap.filter_marked_objects(array, first + NODE_BYTES) == {array}

    def test_adjacent_dead_objects_form_one_hole(self, heap):
        nodes = [heap.allocate_node() for _ in range(4)]
        heap.collect_young(nodes[0], nodes[3])
        assert heap.allocate_array(BYTE, NODE_BYTES) == nodes[1]

    def test_empty_blocks_are_reused(self, heap):
        first_addresses = [heap.allocate_array(BYTE, 6000) for _ in range(12)]
        heap.collect_young()
        assert [heap.allocate_array(BYTE, 6000) for _ in range(12)] == first_addresses


class TestCards:
    @pytest.mark.parametrize("length", [4, 600, LARGE_LENGTH])
    def test_dirty_card_retains_a_young_object_and_is_cleaned(self, heap, length):
        array = heap.allocate_array(OBJECT, length)
        heap.collect_young(array)
        element, young = get_element_address(array, length - 1), heap.allocate_node()
        heap.store_reference(element, young)
        assert heap.is_card_dirty(element)
        heap.collect_young()
        assert heap.filter_marked_objects(young) == {young}
        assert not heap.is_card_dirty(element)

    def test_young_collection_scans_only_dirty_cards(self, heap):
        array = heap.allocate_array(OBJECT, 600)
        heap.collect_young(array)
        recorded, unrecorded = heap.allocate_node(), heap.allocate_node()
        heap.store_reference(get_element_address(array, 0), recorded)
        store_word(get_element_address(array, 599), unrecorded)
        heap.collect_young(array)
        assert heap.filter_marked_objects(recorded, unrecorded) == {recorded}

    def test_store_into_the_current_hole_marks_no_card(self, heap):
        node = heap.allocate_node(heap.allocate_node())
        assert not heap.is_card_dirty(node + LEFT)

    def test_bulk_move_marks_exactly_the_cards_of_its_target(self, heap):
        array = heap.allocate_array(OBJECT, LARGE_LENGTH)
        start = array + 2 * CARD_BYTES >> CARD_SHIFT << CARD_SHIFT
        heap.call_function(move_references, start, start + 8 * CARD_BYTES, 2 * CARD_BYTES)
        assert [heap.is_card_dirty(start + index * CARD_BYTES) for index in range(-1, 3)] == [False, True, True, False]


class TestLargeObjects:
    def test_elements_start_at_a_cache_line(self, heap):
        assert (heap.allocate_array(BYTE, LARGE_LENGTH) + ARRAY_HEADER_BYTES) % 64 == 0

    def test_every_slice_of_an_array_is_scanned(self, heap):
        array = heap.allocate_array(OBJECT, 3000)
        nodes = {index: heap.allocate_node() for index in (0, 503, 504, 1500, 2999)}
        for index, node in nodes.items():
            heap.store_reference(get_element_address(array, index), node)
        heap.collect_full(array)
        assert heap.filter_marked_objects(*nodes.values()) == set(nodes.values())

    def test_free_run_is_zeroed_and_reused(self, heap):
        first, dead, last = (heap.allocate_array(BYTE, LARGE_LENGTH) for _ in range(3))
        heap.collect_young(first, last)
        assert heap.allocate_array(BYTE, LARGE_LENGTH) == dead
        assert ctypes.string_at(dead + ARRAY_HEADER_BYTES, LARGE_LENGTH) == bytes(LARGE_LENGTH)

    def test_adjacent_free_runs_are_coalesced(self, heap):
        arrays = [heap.allocate_array(BYTE, LARGE_LENGTH) for _ in range(4)]
        heap.collect_young(*arrays)
        heap.collect_full(arrays[0], arrays[3])
        assert arrays[3] < heap.allocate_array(BYTE, 2 * LARGE_LENGTH) < arrays[0]


class TestHandles:
    @pytest.mark.parametrize("kind", [HandleKind.STRONG, HandleKind.PINNED])
    def test_strong_handle_is_a_root_until_freed(self, heap, kind):
        handle = create_handle(heap, kind, heap.allocate_node())
        assert (heap.collect_young(), heap.collect_full()) == (NODE_BYTES, NODE_BYTES)
        heap.call_function(free_handle, handle)
        assert heap.collect_full() == 0

    @pytest.mark.parametrize("kind", [HandleKind.WEAK, HandleKind.WEAK_TRACKING_RESURRECTION])
    def test_weak_handle_is_cleared_when_its_target_dies(self, heap, kind):
        node = heap.allocate_node()
        handles = [create_handle(heap, kind, target) for target in (node, heap.allocate_node())]
        heap.collect_young(node)
        assert [*map(read_handle, handles)] == [node, 0]
        heap.collect_full()
        assert [*map(read_handle, handles)] == [0, 0]

    def test_dependent_does_not_retain_its_target(self, heap):
        target = heap.allocate_node()
        handle = create_handle(heap, HandleKind.DEPENDENT, target, heap.allocate_node(target))
        assert heap.collect_young(target) == 2 * NODE_BYTES
        assert heap.collect_full() == 0
        assert (read_handle(handle), read_handle(handle, "dependent")) == (0, 0)

    @pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1)])
    def test_chain_of_dependent_handles_is_marked_in_any_order(self, heap, order):
        nodes = [heap.allocate_node() for _ in range(5)]
        for index in order:
            create_handle(heap, HandleKind.DEPENDENT, nodes[index], nodes[index + 1])
        heap.collect_young(nodes[1])
        assert heap.filter_marked_objects(*nodes) == set(nodes[1:])


class TestFinalization:
    def test_unreachable_object_is_resurrected_and_queued_once(self, heap):
        node = allocate_finalizable_node(heap, heap.allocate_node())
        heap.collect_young(node)
        assert drain_finalization_queue(heap) == []
        assert (heap.collect_full(), heap.collect_full()) == (2 * NODE_BYTES, 2 * NODE_BYTES)
        assert drain_finalization_queue(heap) == [node]
        assert heap.collect_full() == 0

    def test_suppressed_object_is_freed_without_finalization(self, heap):
        heap.call_function(suppress_finalizer, allocate_finalizable_node(heap))
        assert heap.collect_young() == 0
        node = allocate_finalizable_node(heap)  # `node` reuses the address, and must not inherit the suppression.
        heap.collect_young()
        assert drain_finalization_queue(heap) == [node]

    def test_reregistration_cancels_suppression(self, heap):
        node = allocate_finalizable_node(heap)
        heap.call_function(suppress_finalizer, node)
        heap.call_function(register_finalizer, node, False)
        heap.collect_young()
        assert drain_finalization_queue(heap) == [node]

    def test_critical_finalizer_is_dequeued_last(self, heap):
        first = allocate_finalizable_node(heap)
        critical = heap.allocate_object(heap.system.get_core_type("Microsoft.Win32.SafeHandles.SafeWaitHandle"))
        second = allocate_finalizable_node(heap)
        heap.collect_young()
        *ordinary, last = drain_finalization_queue(heap)
        assert (set(ordinary), last) == ({first, second}, critical)

    def test_resurrection_clears_only_short_weak_handles(self, heap):
        node, dependent = allocate_finalizable_node(heap), heap.allocate_node()
        handles = [create_handle(heap, kind, node) for kind in (HandleKind.WEAK, HandleKind.WEAK_TRACKING_RESURRECTION)]
        create_handle(heap, HandleKind.DEPENDENT, node, dependent)
        heap.collect_young()
        assert [*map(read_handle, handles)] == [0, node]
        assert heap.filter_marked_objects(dependent) == {dependent}
