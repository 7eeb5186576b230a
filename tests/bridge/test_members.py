"""Struct copies, interface casts, default arguments and event loops, in both isolation modes."""

# ruff: noqa: N802

import asyncio
import inspect
import threading
from types import SimpleNamespace

import pytest

import domicile


@pytest.fixture(scope="module", params=[{}, {"isolation": "process"}], ids=["in_process", "isolated"])
def types(request, members_library):
    with domicile.Domain(**request.param) as domain:
        assembly = domain.load(members_library)
        names = [name.partition("`")[0] for name in assembly.type_names()]
        yield SimpleNamespace(domain=domain, **{name: assembly.type(name) for name in names})


@pytest.mark.parametrize(
    "statement",
    [
        "shape.Origin.X = 1",
        "shape.Origin.Y = 1",
        "shape.Origin.X += 1",
        "shape.Origin[0] = 1",
        "shape.Origin[0] += 1",
        "setattr(shape.Origin, 'X', 1)",
        "shape.Vertices[0].X = 1",
        "shape.Edge.Start.X = 1",
        "IMovable(shape.Origin).Y = 1",
        "shape.Edge.Start.Offset(1)",
        "shape.Vertices[0].Offset(distance=1)",
        "shape.Origin.Offset[int]()",
        "shape.Label.GetNextSerial()",
        "shape.Label.TryLock()",
        "edge = shape.Edge; edge.Start.X = 1",
    ],
)
def test_assignment_to_temporary_struct_raises(types, statement):
    namespace = {"shape": types.Shape(), "IMovable": types.IMovable}
    exec(f"def assign(shape): {statement}", namespace)
    for source in [statement, *["assign(shape)"] * 10]:  # The repetitions run specialised bytecode.
        with pytest.raises(TypeError, match="only change a copy"):
            exec(source, namespace)


def test_referenced_struct_copy_is_mutable(types):
    def increment_x(point):
        point.X += 1

    shape = types.Shape()
    local, items, owner = shape.Origin, [shape.Origin], SimpleNamespace(point=shape.Origin)
    namespace = {"point": shape.Origin}
    exec("def increment(): point.X += 1; point[0] += 1", namespace)
    for _ in range(10):
        increment_x(local)
        local[0] += 1
        items[0].X += 1
        items[0][0] += 1
        setattr(owner.point, "X", owner.point.X + 1)  # noqa: B010
        owner.point[0] += 1
        namespace["increment"]()
    view = types.IMovable(shape.Origin)
    view.Y = types.IMovable(local).Y = 1
    assert (view.Y, local.Y) == (1, 1)
    assert [point.X for point in (local, items[0], owner.point, namespace["point"], shape.Origin)] == [
        20,
        20,
        20,
        20,
        0,
    ]


def test_mutating_method_is_accepted_if_no_change_is_lost(types):
    shape = types.Shape()
    local, items, owner = shape.Origin, [shape.Origin], SimpleNamespace(point=shape.Origin)
    for count in range(1, 10):
        assert local.Offset(1) == items[0].Offset(1) == owner.point.Offset(1) == count
        assert (types.Point().Offset(1), shape.Origin.Offset(0)) == (1, 0)


def test_value_returning_method_accepts_result_of_call_or_property(types):
    shape = types.Shape()
    for _ in range(10):
        # An `assert` would keep each copy in a variable.
        results = shape.Weights.GetEnumerator().MoveNext(), shape.WeightEnumerator.MoveNext(), shape.Origin.Offset(2)
        assert results == (True, True, 2)


def test_method_that_fills_a_cache_accepts_a_field(types):
    shape = types.Shape()
    results = shape.Label.GetText(), shape.Label.GetHash(), shape.Label.GetLength()
    assert results == ("label 0", 42, 7)


def test_setter_that_writes_through_a_reference_accepts_a_temporary(types):
    shape = types.Shape()
    shape.View.First = 3
    shape.View[1] = 4
    assert list(shape.View.Items) == [3, 4]


def test_cast_selects_the_interface_member(types):
    port = types.Port()
    reader, writer = types.IReader(port), types.IWriter(port)
    assert (reader.GetChannel(), reader[0], reader.Describe(1), reader.Mode) == ("input", "read", "reader", "property")
    assert (writer.GetChannel(), writer[0], writer.Describe(1)) == ("output", "written", "writer")
    assert (writer.Mode(), writer.Shared(), writer.Flush(), port.Flush()) == (
        "method",
        "shared",
        "explicit 2",
        "public 1",
    )
    assert (types.ISource[int](port).Read(), types.ISource[str](writer).Read()) == (1, "one")
    assert list(types.domain.type("System.Collections.Generic.IEnumerable")[str](port)) == ["one"]
    writer.Name += "!"
    writer.Changed += print
    reader.Changed -= print
    assert (reader.Name, writer.Name, writer.Log) == ("reader", "writer!", "+w-r")


def test_cast_result_has_identity_of_object(types):
    port = types.Port()
    writer = types.IWriter(port)
    assert types.Port.Echo(writer) is port
    assert writer == port == types.IReader(port) == writer
    assert (hash(writer), str(writer)) == (hash(port), "Port")
    assert all(isinstance(writer, class_) for class_ in (types.IWriter, types.IReader, types.Port))
    assert (types.Port.Classify(writer), types.IReader.GetChannel(writer)) == ("writer", "input")
    with pytest.raises(TypeError, match="takes one object that implements it"):
        types.IHandler(writer)


@pytest.mark.parametrize(
    "statement",
    [
        "port.GetChannel()",
        "port.Name",
        "port.Name = ''",
        "port[0]",
        "port.Changed += print",
        "port.Describe(1)",
        "port.Describe[int](1)",
        "port.Mode",
        "port.Read()",
        "list(port)",
        "types.IDuplex(port).GetChannel()",
    ],
)
def test_ambiguous_interface_member_raises(types, statement):
    with pytest.raises(TypeError, match="ambiguous between the interfaces"):
        exec(statement, {"port": types.Port(), "types": types})


def test_collection_interfaces_of_the_framework_are_not_ambiguous(types):
    vertices = types.Shape().Vertices
    items = types.domain.type("System.Collections.IList")(vertices)
    assert (vertices.Count, len(items), [vertex.X for vertex in items]) == (1, 1, [0])


def test_omitted_argument_has_the_declared_value_and_type(types):
    expected = {
        "Int64Object": "Int64 5",
        "ByteObject": "Byte 5",
        "UInt64Object": "UInt64 18446744073709551615",
        "CharObject": "Char c",
        "SingleComparable": "Single 0.1",
        "DecimalObject": "Decimal -1.50",
        "DateTimeObject": "DateTime 123",
        "DateTimeValue": "DateTime 630822816000000001",
        "NullableDateTime": "DateTime 123",
        "DecimalAsInt32": "Int32 5",
        "DateTimeAsString": "null",
        "DecimalAsDouble": "Double 5",
        "NullableDecimal": "Decimal 1.50",
        "NullableEnum": "DayOfWeek Friday",
        "NullableChar": "Char c",
        "WidenedDouble": "Double -5",
        "DefaultStruct": "Int32 0",
        "MissingObject": "Boolean True",
        "MissingNullable": "null",
        "MissingEnum": "DayOfWeek Sunday",
    }
    for _ in range(2):  # The second call takes the native fast path.
        assert {name: getattr(types.Defaults, name)() for name in expected} == expected
    assert str(inspect.signature(types.Defaults.NullableEnum).parameters["value"].default) == "Friday"
    assert types.Defaults.TryRead("key", 3) == (True, 3)


async def get_thread_id():
    return threading.get_native_id()


@pytest.mark.parametrize("method_name", ["InvokeAfter", "HandleAfter"])
def test_coroutine_runs_on_the_loop_of_each_call(types, method_name):
    class Handler(types.IHandler):
        async def HandleAsync(self):
            return threading.get_native_id()

    call, callback = getattr(types.AsyncCaller, method_name), Handler() if "Handle" in method_name else get_thread_id

    async def invoke_callback_after_action(action):
        gate = types.domain.type("System.Threading.Tasks.TaskCompletionSource")()
        pending = call(gate.Task, callback)
        await action()
        await asyncio.to_thread(gate.SetResult)
        assert await asyncio.wait_for(pending, 60) == threading.get_native_id()

    for _ in range(2):  # In the second run the first loop is closed.
        asyncio.run(
            invoke_callback_after_action(
                lambda: asyncio.to_thread(asyncio.run, invoke_callback_after_action(get_thread_id))
            )
        )


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")  # From the last event, which has no event loop.
def test_async_handler_of_a_void_event_runs_on_its_loop(types):
    caller, received = types.AsyncCaller(), asyncio.Queue()

    async def handle_change(value):
        await asyncio.sleep(0)
        received.put_nowait((value, threading.get_native_id()))

    async def raise_events():
        caller.Changed += handle_change
        caller.RaiseChanged(1)
        await asyncio.to_thread(caller.RaiseChanged, 2)
        return {await asyncio.wait_for(received.get(), 60) for _ in range(2)}

    assert asyncio.run(raise_events()) == {(value, threading.get_native_id()) for value in (1, 2)}
    caller.Changed -= handle_change
    assert not caller.RaiseChanged(3)
    caller.Changed += handle_change
    with pytest.raises(Exception, match="no event loop"):
        caller.RaiseChanged(4)


def test_async_handler_removal_is_independent_of_event_loop(types):
    caller = types.AsyncCaller()

    async def subscribe_and_remove_handler():
        caller.Requested += get_thread_id
        assert await caller.RaiseAsync() == threading.get_native_id()
        caller.Requested -= get_thread_id

    async def subscribe_handler():
        caller.Requested += get_thread_id
        await asyncio.to_thread(asyncio.run, subscribe_and_remove_handler())
        assert (caller.HandlerCount, await caller.RaiseAsync()) == (1, threading.get_native_id())

    asyncio.run(subscribe_handler())
    caller.Requested -= get_thread_id
    assert caller.HandlerCount == 0
