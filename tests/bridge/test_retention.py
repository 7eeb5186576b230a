"""Writes to an array that .NET has retained propagate to its source buffer, in both isolation modes."""

import gc
import random
import sys
import weakref

import numpy as np
import pytest

import domicile


@pytest.fixture
def create_stream(value_types):
    return value_types.domain.type("System.IO.MemoryStream")


@pytest.fixture
def holder(value_types):
    return value_types.Holder()


def test_stream_writes_propagate_after_each_call(create_stream):
    stream = create_stream(buffer := bytearray(4))
    for index in range(100):
        stream.Position = 0
        stream.WriteByte(index)
        assert buffer == bytes([index, 0, 0, 0])
    stream.Write(buffer, 0, 2)
    assert buffer == bytes([99, 99, 0, 0])


def test_writes_propagate_through_other_objects(value_types, create_stream):
    writer = value_types.domain.type("System.IO.BinaryWriter")(create_stream(buffer := bytearray(4)))
    writer.Write("a")
    writer.BaseStream.WriteByte(7)
    create_stream(b"z").CopyTo(writer.BaseStream)
    assert buffer == b"\1a\7z"
    segment = value_types.Holder.CreateSegment(items := np.zeros(2))
    segment[0] = 5
    value_types.Holder.CreateSetter(items)()
    assert items.tolist() == [1, 5]


def test_writes_propagate_through_indirect_retainer(holder):
    holder.CreateInner()
    for value in (1, 2):
        holder.Inner.Items = items = np.zeros(1)
        holder.SetInner(value)
        assert items[0] == value


def test_writes_arrive_through_a_large_object_that_was_never_given_the_buffer(holder):
    holder.AddPadding(5000)
    for value in (1, 2):
        holder.CreateFarAway().Items = items = np.zeros(1)
        holder.SetInFarAway(value)
        assert items[0] == value


def test_writes_propagate_on_every_call_exit_path(value_types, holder):
    base = np.zeros(4)
    holder.Items = base[::-2]
    value_types.Holder.SetThrough(holder, 1)
    assert base.tolist() == [0, 0, 0, 1]
    with pytest.raises(domicile.ManagedError):
        holder.SetAndThrow(2)
    assert base[3] == 2
    holder.SetAndDrop(3)
    assert base[3] == 3


def test_writes_propagate_through_tasks(value_types, holder):
    create_signal = value_types.domain.type("System.Threading.Tasks.TaskCompletionSource")
    holder.Items = items = np.zeros(1)
    awaiter = holder.SetLater((signal := create_signal()).Task, 4).GetAwaiter()
    signal.SetResult()
    awaiter.GetResult()
    assert items[0] == 4
    task = value_types.Holder.CreateLater((signal := create_signal()).Task, other := np.zeros(1))
    signal.SetResult()
    task.Result.Set(0, 5)
    assert other[0] == 5


def test_writes_propagate_from_large_object_graph(holder):
    holder.AddPadding(5000)
    holder.KeepFarAway(items := np.zeros(1))
    for value in range(300):
        holder.SetFarAway(value)
        assert items[0] == value


def test_large_object_graph_does_not_retain_unmodified_buffer(holder):
    holder.AddPadding(5000)
    items = np.zeros(1 << 19)
    reference = weakref.ref(items)
    holder.Read(items)
    del items
    for _ in range(600):
        holder.Padding  # noqa: B018
    assert reference() is None


def test_writes_propagate_through_container(value_types):
    holders = value_types.domain.type("System.Collections.Generic.List`1")[value_types.Holder]()
    holders.Add(value_types.Holder())
    holders[0].Items = items = np.zeros(1)
    for holder in holders:
        holder.Set(0, 1)
    assert items[0] == 1
    value_types.Holder.SetAll(holders, 2)
    assert items[0] == 2


def test_python_writes_are_preserved_and_do_not_mask_changes(create_stream):
    stream = create_stream(buffer := bytearray(3))
    buffer[2] = 9
    for _ in range(2):
        buffer[0] = 0
        stream.Position = 0
        stream.WriteByte(1)
        assert buffer == b"\1\0\11"


@pytest.mark.parametrize("stream_count", [1, 2])
def test_scattered_writes_to_large_buffer_propagate(create_stream, stream_count):
    rng, buffer = random.Random(1), bytearray((1 << 19) + 5)
    expected, streams = bytearray(buffer), [create_stream(buffer) for _ in range(stream_count)]
    for stream in streams:
        stream.WriteByte(1)
    expected[0] = 1
    for index in [*rng.choices(range(len(buffer)), k=60), 0, len(buffer) - 1]:
        stream, stale_value = rng.choice(streams), buffer[index]
        buffer[index] = expected[index] = rng.randrange(1, 256)
        stream.Position = index
        assert stream.ReadByte() == expected[index]
        stream.Position = index
        expected[index] = rng.choice([stale_value, rng.randrange(256)])
        stream.WriteByte(expected[index])
        assert buffer == expected


def test_write_to_large_array_between_calls_propagates(holder):
    holder.Items = items = np.zeros(1 << 17)
    for value in range(40):
        holder.Set(1000 * value, value)
    holder.Items[77_777] = 5
    holder.Set(0, 0)
    assert (items[77_777], items.sum()) == (5, 5 + sum(range(40)))


def test_buffer_unmodified_by_dotnet_can_be_reused(value_types):
    array = value_types.domain.type("System.Array")[float]
    rows, row = value_types.domain.type("System.Collections.Generic.List`1")[array](), np.zeros(1)
    for value in range(3):
        row[0] = value
        rows.Add(row)
    row[0] = 9
    assert ([stored_row[0] for stored_row in rows], row[0]) == ([0, 1, 2], 9)


@pytest.mark.parametrize("size", [2, 1 << 20])
def test_write_to_read_only_buffer_raises(create_stream, size):
    stream = create_stream(b"a" * size)
    assert stream.ReadByte() == ord("a")
    with pytest.raises(TypeError, match="read-only"):
        stream.WriteByte(0)
    assert stream.Position == 2


def test_resized_buffer_can_be_read_but_not_written(create_stream):
    buffer = bytearray(b"abcd")
    stream = create_stream(memoryview(buffer)[1:])
    stream.WriteByte(ord("x"))
    buffer += b"e"
    assert stream.ReadByte() == ord("c")
    with pytest.raises(BufferError, match="resized"):
        stream.WriteByte(0)
    assert buffer == b"axcde"


def test_buffers_are_released(value_types, holder):
    temporary, replaced, kept = arrays = [np.zeros(1) for _ in range(3)]
    references = list(map(weakref.ref, arrays))
    holder.Read(temporary)
    holder.Items = replaced
    holder.Items = kept
    del temporary, replaced, kept, arrays
    assert references[0]() is None
    for _ in range(2):  # An isolated domain reports its releases with the next reply.
        value_types.domain.collect()
    gc.collect()
    assert [reference() is None for reference in references] == [True, True, False]


def test_closing_releases_buffers(private_domain):
    items = np.zeros(1, np.uint8)
    reference, stream = weakref.ref(items), private_domain.type("System.IO.MemoryStream")(items)
    del items
    private_domain.close()
    assert reference() is None
    with pytest.raises(domicile.Closed):
        stream.ReadByte()


def test_unrelated_calls_run_no_python_code(domain):
    stream, builder = domain.type("System.IO.MemoryStream")(bytearray(1)), domain.type("System.Text.StringBuilder")
    builder().Clear()
    other, events = builder(), []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    other.Clear()
    sys.setprofile(None)
    assert "call" not in events
    assert stream.Length == 1


def test_reads_of_exclusive_stream_run_no_python_code(domain):
    stream = domain.type("System.IO.MemoryStream")(buffer := bytearray(b"abcd"))
    assert (stream.ReadByte(), stream.Position, stream.Read(chunk := bytearray(1), 0, 1), chunk) == (97, 1, 1, b"b")
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    results = stream.ReadByte(), stream.Position
    sys.setprofile(None)
    assert (results, "call" in events) == ((99, 3), False)
    stream.WriteByte(ord("x"))
    assert buffer == b"abcx"


@pytest.mark.parametrize(
    "share_stream",
    [
        lambda holder, stream: holder.StoreStream(stream),
        lambda holder, stream: holder.StoreFirstStream([stream]),
        lambda holder, stream: holder.StoreResult(lambda: stream),
        lambda holder, stream: holder.StoreFirstResult(lambda: [stream]),
    ],
    ids=["argument", "list_argument", "callback_result", "list_callback_result"],
)
def test_read_of_shared_stream_propagates_earlier_writes(value_types, create_stream, share_stream):
    stream = create_stream(buffer := bytearray(3))
    stream.ReadByte()
    share_stream(value_types.Holder, stream)
    value_types.Holder.WriteToStoredStream(7)
    stream.ReadByte()
    assert buffer == b"\0\7\0"
