"""Third-party values and buffers of every layout convert exactly or raise an error, in both isolation modes."""

import array
import collections
import ctypes
import datetime
import enum
import math
import random
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import domicile

CONVERSION_ERRORS = (TypeError, ValueError, OverflowError)
UNIX_EPOCH_TICKS = 621_355_968_000_000_000
PRIMITIVE_DTYPES = ["?", "b", "B", "h", "H", "i", "I", "l", "L", "q", "Q", "f", "d"]
OTHER_DTYPES = ["e", "g", "D", ">i4", ">f8", "m8[ns]", "M8[D]", "O"]


@pytest.fixture
def values(value_types):
    return value_types.Values


def test_pandas_times_keep_their_ticks(values):
    rng = random.Random(1)
    for ticks in [15, -15, *[rng.randrange(-(10**16), 10**16) for _ in range(20)]]:
        timestamp = pd.Timestamp(100 * ticks, unit="ns")
        zoned = timestamp.tz_localize("UTC").tz_convert(datetime.timezone(datetime.timedelta(hours=-3)))
        assert values.GetDurationTicks(pd.Timedelta(100 * ticks, unit="ns")) == ticks
        assert values.GetTicks(timestamp) == values.GetTicks(zoned) == UNIX_EPOCH_TICKS + ticks
        assert values.GetUtcTicks(zoned) == UNIX_EPOCH_TICKS + ticks


def test_times_without_an_exact_tick_count_raise(value_types, values):
    for convert in (values.GetTicks, values.ToObject, value_types.domain.type("System.DateTime")):
        with pytest.raises(ValueError, match="100 ns"):
            convert(pd.Timestamp(1, unit="ns"))
    with pytest.raises(ValueError, match="100 ns"):
        values.GetDurationTicks(pd.Timedelta(-1, unit="ns"))
    with pytest.raises(OverflowError):
        values.GetDurationTicks(pd.Timedelta(np.timedelta64(10**14, "s")))
    for missing in (pd.NaT, pd.NA, np.datetime64("NaT", "s")):
        assert values.ToObject(missing) is missing
        with pytest.raises(TypeError):
            values.GetTicks(missing)


def test_scalars_convert_exactly_or_raise(values):
    numbers = [0, 1, -1, 255, 256, 2**53 + 1, 2**63, 0.1]
    sources = [*numbers, *map(Decimal, numbers), *map(Fraction, numbers), enum.IntEnum("Level", "LOW").LOW]
    sources += [
        np.array(number).astype(dtype)[()] for number in (1, 200, 0.1) for dtype in [*PRIMITIVE_DTYPES, "e", "g"]
    ]
    converted_count = 0
    for convert in (values.ToInt64, values.ToByte, values.ToDouble, lambda x: domicile.to_python(values.ToDecimal(x))):
        for source in sources:
            with suppress(*CONVERSION_ERRORS):
                assert convert(source) == (source.item() if isinstance(source, np.generic) else source)
                converted_count += 1
        for source in (np.timedelta64(1, "ns"), np.datetime64(1, "ns"), np.ma.masked, pd.NA, 1j, np.complex128(1j)):
            with pytest.raises(CONVERSION_ERRORS):
                convert(source)
    assert converted_count > 150


def test_collections_convert_exactly_or_raise(values):
    items = [3, 2**31 - 1, -1]
    sources = [np.array(items).astype(dtype) for dtype in PRIMITIVE_DTYPES + OTHER_DTYPES if dtype != "e"]
    sources += [array.array("i", items), pd.Series(items, index=[7, 8, 9]), pd.Index(items), collections.deque(items)]
    sources += [(ctypes.c_double * 3)(*items), pd.Series([1, None], dtype="Int64"), memoryview(b"abc")[::-1]]
    converted_count = 0
    for convert in (values.CopyArray, values.CopySpan, values.CopyList, values.CopyEnumerable):
        for source in sources:
            with suppress(*CONVERSION_ERRORS):
                assert convert(source)[:] == (source.tolist() if hasattr(source, "tolist") else list(source))
                converted_count += 1
    assert converted_count > 30


def test_tables_and_masked_arrays_are_not_converted_to_items(value_types, values):
    frame, doubles = pd.DataFrame([5.0, 6.0]), value_types.domain.type("System.Array")[float]
    for convert in (values.CopyArray, values.CopySpan, values.CopyList, values.CopyUntyped, doubles):
        with pytest.raises(TypeError, match="DataFrame"):
            convert(frame)
        with pytest.raises(ValueError, match="masked"):
            convert(np.ma.array([1.0, 2.0], object, mask=[False, True]))
    assert values.ToObject(frame) is frame


def test_strided_buffers_are_copied_and_written_back(values):
    rng = random.Random(2)
    for _ in range(80):
        shape = [rng.randint(1, 4) for _ in range(rng.randint(1, 3))]
        dtype = rng.choice(["B", "h", "q", "d"])
        memory = np.zeros(math.prod(shape) * 8 + 1, np.uint8)[rng.randint(0, 1) :]  # May be misaligned.
        base = np.ndarray(shape, dtype, memory, order=rng.choice("CF"))
        base.flat = range(base.size)
        slices = tuple([slice(None, None, rng.choice([1, -1, 2])) for _ in shape])
        axes, expected = rng.sample(range(len(shape)), len(shape)), base.copy()
        view = base[slices].transpose(axes)
        expected[slices].transpose(axes)[...] = np.flip(view)
        assert values.CopyUntyped(view)[:] == view.ravel().tolist()
        values.Reverse(view)
        assert base.tolist() == expected.tolist()


def test_explicit_byte_order_and_overlapping_strides(values):
    doubles = (ctypes.c_double * 3)(1, 2, 3)
    values.Reverse(memoryview(doubles)[::2])
    assert list(doubles) == [3, 2, 1]
    overlapping = np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,))
    with pytest.raises(TypeError, match="overlap"):
        values.SetInArray(overlapping, 9)
    assert not overlapping.any()


@pytest.mark.parametrize("create", [np.array, pd.Series, collections.deque, collections.UserList, list])
def test_changes_are_written_back_to_every_mutable_sequence(values, create):
    numbers, names = create([0.0, 2.0]), create(["original", "other"])
    values.SetInList(numbers, 9)
    values.SetName(names, "changed")
    assert (list(numbers), list(names)) == ([9, 2], ["changed", "other"])
    values.SetInTuple((1, numbers := create([0.0, 2.0])))
    assert list(numbers) == [9, 2]
    values.SetInArray(numbers, 0.0)
    values.SetInList(numbers, -0.0)
    assert math.copysign(1, next(iter(numbers))) == -1


def test_write_back_keeps_unchanged_objects(values):
    path = Path("other")
    for names in (["a", path], np.array(["a", path], object)):
        values.SetName(names, "changed")
        assert names[0] == "changed"
        assert names[1] is path
    values.SetInDictionary(mapping := collections.UserDict())
    assert mapping == {"key": 9}


def test_changes_that_do_not_fit_raise(values):
    for change, source in [
        (lambda items: values.SetName(items, "too long"), np.array(["a"])),
        (lambda items: values.SetInList(items, 0.5), np.array([1])),
        (lambda items: values.SetInList(items, 0.1), np.ones(1, np.float32)),
        (lambda items: values.SetInArray(items, 9), pd.Index([1.0])),
        (values.Append, np.ones(1)),
        (values.Append, collections.deque([1.0], maxlen=1)),
    ]:
        expected = list(source)
        with pytest.raises(TypeError, match="cannot write"):
            change(source)
        assert list(source) == expected


def test_multidimensional_arrays_keep_their_shape(values):
    cells = [[1, "a"], [2, "b"], [3, None]]
    assert np.array(values.CreateCells()).tolist() == cells
    assert pd.DataFrame(values.CreateCells()).shape == pd.DataFrame(values.CreateMatrix(3)).shape == (3, 2)
    assert np.asarray(values.CreateMatrix(0)).shape == (0, 2)
    assert not np.asarray(values.CreateCells()).flags.writeable
    assert values.GetRank(np.zeros((2, 2))) == 2


def test_export_honours_order_flags(domain):
    c_order, fortran_order, any_order = 0x38, 0x58, 0x98
    create = domain.type("System.Array")[int, 2]
    for shape, flags in [((2, 3), c_order), ((2, 3), any_order), ((1, 3), fortran_order), ((0, 3), fortran_order)]:
        assert create(*shape).__buffer__(flags).shape == shape
    with pytest.raises(BufferError, match="Fortran"):
        create(2, 3).__buffer__(fortran_order)
