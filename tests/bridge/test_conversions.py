"""Conversions are exact or raise an error."""

import datetime
import math
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest

from domicile import to_python

ZONE = datetime.timezone(datetime.timedelta(hours=2))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("SByte", [-128, 127, np.int64(5)]),
        ("UInt64", [0, 2**63, 2**64 - 1]),
        ("Single", [0.5, math.inf, 3, np.float32(0.1)]),
        ("Double", [0.1, 2**53, np.float64(0.1)]),
        ("Char", ["a", "\ud800"]),
        ("Boolean", [True, False, np.True_]),
        ("String", ["", "a\0é😀", "\udc00", "é" * 2000, None]),
        ("Object", [1, -(2**63), 2**64 - 1, 0.1, True, "a", None, np.int16(-3)]),
        ("Nullable", [None, 1.5, 2]),
    ],
)
def test_primitive_values_round_trip(shop, name, values):
    assert [getattr(shop.Echo, name)(value) for value in values * 2] == values * 2


@pytest.mark.parametrize(
    ("name", "valid_value", "invalid_value", "error"),
    [
        ("SByte", 1, 128, OverflowError),
        ("SByte", 1, 1.0, TypeError),
        ("SByte", 1, True, TypeError),
        ("SByte", 1, None, TypeError),
        ("UInt64", 1, -1, OverflowError),
        ("UInt64", 1, 2**64, OverflowError),
        ("Single", 1.0, 1e39, OverflowError),
        ("Double", 1, 2**53 + 1, OverflowError),
        ("Char", "a", "ab", TypeError),
        ("Char", "a", "😀", TypeError),
        ("Boolean", True, 1, TypeError),
        ("String", "a", b"a", TypeError),
        ("Object", 1, Decimal("1e-29"), ValueError),
        ("Object", 1, Decimal("NaN"), OverflowError),
        ("Offset", datetime.datetime.now(ZONE), datetime.datetime.now(), TypeError),
    ],
)
def test_invalid_value_raises_after_inline_cache_is_filled(shop, name, valid_value, invalid_value, error):
    getattr(shop.Echo, name)(valid_value)
    with pytest.raises(error):
        getattr(shop.Echo, name)(invalid_value)


@pytest.mark.parametrize(
    "value",
    [
        Decimal("-79228162514264337593543950335"),
        Decimal("0.10"),
        datetime.datetime(2024, 2, 29, 1, 2, 3, 456789),
        datetime.datetime(2024, 2, 29, tzinfo=ZONE),
        datetime.date(1999, 12, 31),
        datetime.time(1, 2, 3, 456789),
        datetime.timedelta(days=-1, microseconds=1),
        UUID("00112233-4455-6677-8899-aabbccddeeff"),
    ],
)
def test_standard_library_values_round_trip(shop, value):
    assert to_python(shop.Echo.Object(value)) == value


def test_paths_containers_and_opaque_objects_convert(shop):
    assert shop.Echo.String(Path("a/b")) == "a/b"
    assert shop.Echo.Total({"a": [1, 2]}, (1, "a")) == 2
    assert bytes(shop.Echo.Object(b"\0\xff")) == b"\0\xff"
    assert shop.Echo.Object(opaque := object()) is opaque
    with pytest.raises(OverflowError, match="an item"):
        shop.Echo.Total({"a": [2**31]}, (0, "a"))


def test_list_changes_are_written_back(shop, domain):
    numbers, strings, untouched = [3, 1], ["b", "a"], [1, math.nan]
    domain.type("System.Array").Sort(numbers)
    domain.type("System.Array").Sort(strings)
    shop.Numbers.Last(untouched)
    assert (numbers, strings, type(untouched[0])) == ([1, 3], ["a", "b"], int)


def test_struct_is_constructed_from_python_equivalent(domain):
    assert to_python(domain.type("System.Numerics.BigInteger")(-(10**30)) * 2) == -2 * 10**30
    assert domain.type("System.DateTime")(datetime.datetime(2024, 2, 29)).Day == 29


def test_span_argument_shares_buffer_memory(shop):
    values = np.arange(4.0)
    shop.Numbers.Scale(values[1:], 2)
    assert values.tolist() == [0, 2, 4, 6]
    assert shop.Numbers.First(values[::-1]) == 6


def test_inline_cache_rejects_incompatible_buffer(shop):
    shop.Numbers.Scale(np.ones(2), 2)
    for other in (np.ones(2, np.int64), np.ones(4)[::2], np.frombuffer(bytes(16))):
        with pytest.raises(TypeError):
            shop.Numbers.Scale(other, 2)


def test_memory_keeps_its_buffer_alive(shop, domain):
    shop.Numbers.Kept = values = np.zeros(3)
    domain.collect()
    shop.Numbers.Touch()
    assert values[0] == 42


def test_array_argument_is_written_back(shop):
    values, grid = np.arange(4.0), np.zeros((2, 3), np.int32)
    shop.Numbers.Negate(values[::2])
    shop.Numbers.Negate(values[1:2])
    shop.Numbers.Corner(grid)
    assert (values.tolist(), grid[1, 2]) == ([0, -1, -2, 3], 7)


def test_buffer_that_cannot_be_written_back_raises(shop):
    frozen = np.ones(2)
    frozen.flags.writeable = False
    assert shop.Numbers.Last(frozen) == shop.Numbers.First(frozen) == 1
    for call, phrase in [
        (lambda: shop.Numbers.Negate(frozen), "read-only"),
        (lambda: shop.Numbers.Scale(frozen, 2), "read-only"),
        (lambda: shop.Numbers.Scale(np.ones(4)[::2], 2), "requires a C-contiguous buffer"),
        (lambda: shop.Numbers.Scale([1.0], 2), "not list"),
        (lambda: shop.Numbers.Negate(np.ones(2, np.float32)), "not of Single"),
        (lambda: shop.Numbers.Negate(np.ones(2, ">f8")), "not of '>d'"),
        (lambda: shop.Numbers.Negate(np.ones((2, 2))), "dimensions"),
    ]:
        with pytest.raises(TypeError, match=phrase):
            call()


def test_arrays_export_their_memory(shop, domain):
    array = domain.type("System.Array")
    values, grid = array[float]([1, 2]), array[int, 2](2, 3)
    view = np.asarray(values)
    shop.Numbers.Negate(values)
    shop.Numbers.Corner(grid)
    assert (view.tolist(), np.asarray(grid).tolist()) == ([-1, -2], [[0, 0, 0], [0, 0, 7]])


def test_write_back_preserves_other_buffer_changes(shop):
    values = np.zeros(3)
    shop.Numbers.Mark(values, values[:])
    assert values.tolist() == [1, 2, 0]
    shop.Numbers.Mark(values[::-1], values[1:])
    assert values.tolist() == [1, 2, 2]
    shop.Numbers.Double(values, values)
    assert values.tolist() == [2, 4, 4]
    shop.Numbers.Around(values, lambda: values.fill(7))
    assert values.tolist() == [7, 7, 7]


def test_dicts_sets_and_nested_collections_are_written_back(shop):
    removed_key, retained_key = UUID(int=1), UUID(int=2)
    rows = {removed_key: [1], retained_key: [2, 3]}
    shop.Numbers.Edit(rows, removed_key, retained_key)
    assert (list(rows.values()), rows[retained_key], to_python(list(rows)[1])) == ([[9, 3], None], [9, 3], UUID(int=0))
    shop.Numbers.Swap(numbers := {0.1, 0.2})
    assert numbers == {0.2, 3}
    shop.Numbers.Rows(grid := [[1, 2], np.zeros(1, np.int32)])
    assert (grid[0], grid[1].tolist()) == ([9, 2], [9])


def test_masked_and_datetime_arrays_are_not_raw_buffers(shop):
    with pytest.raises(ValueError, match="masked"):
        shop.Numbers.Last(np.ma.array([1.0, 2.0], mask=[False, True]))
    assert shop.Echo.Object(day := np.datetime64("2020-01-02")) is day


def test_wrapped_numbers_support_bool_int_and_float(domain):
    decimal, big = domain.type("System.Decimal"), domain.type("System.Numerics.BigInteger")
    assert not any([decimal(0), big(0), domain.type("System.TimeSpan").Zero])
    assert (float(decimal(Decimal("1.5"))), int(big(2**80)), bool(decimal(1))) == (1.5, 2**80, True)


def test_retained_array_changes_are_written_back(shop, domain):
    stream = domain.type("System.IO.MemoryStream")
    copied, shared = stream(buffer := bytearray(b"ab")), domain.type("System.Array")[domain.type("System.Byte")](buffer)
    copied.WriteByte(7)
    stream(shared).WriteByte(8)
    assert (buffer, bytes(copied.ToArray()), bytes(shared)) == (b"\7b", b"\7b", b"\10b")
    shop.Sorter().Sort(numbers := np.array([2, 1], np.int32))
    assert numbers.tolist() == [1, 2]


def test_list_subclass_changes_are_written_back(domain):
    domain.type("System.Array").Sort(numbers := type("Numbers", (list,), {})([3, 1]))
    assert numbers == [1, 3]


def test_changes_reverted_by_task_are_written_back(shop, domain):
    start, arguments = domain.type("System.Threading.Tasks.TaskCompletionSource")(), (bytearray(1), [], set(), {})
    task = shop.Later.Borrow(*arguments, start.Task)
    assert arguments == (b"\1", [1], {1}, {1: 1})
    start.SetResult()
    task.Wait()
    assert arguments == (b"\0", [], set(), {})
