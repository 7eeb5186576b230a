"""Tests of callbacks from .NET into Python."""

# ruff: noqa: N802

import asyncio
import threading
import traceback
import weakref

import pytest


def test_callables_become_delegates(shop):
    assert shop.Till.Apply(lambda x: x + shop.Till.Apply(abs, -x), 2) == 4
    with pytest.raises(TypeError, match="expected Int32, not str"):
        shop.Till.Apply(str, 1)
    with pytest.raises(TypeError, match="called with 1 arguments"):
        shop.Till.Apply(lambda: 1, 1)
    threads = []
    shop.Till.OnThread(lambda: threads.append(threading.get_ident()))
    assert len({*threads, threading.get_ident()}) == 2


def test_event_handler_can_be_added_and_removed(shop):
    class Listener(list):
        def on_changed(self, cart, count):
            self.append((cart, count))

    cart, listener = shop.Cart(), Listener()
    cart.Changed += listener.on_changed
    cart.Add(1)
    cart.Changed -= listener.on_changed
    cart.Add(2)
    assert listener == [(cart, 1)]


def test_callback_exception_keeps_its_identity(shop):
    def raise_stored_error(*arguments):
        raise error

    error = KeyError("lost")
    with pytest.raises(KeyError) as caught:
        shop.Till.Apply(raise_stored_error, 1)
    assert caught.value is error
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][1:] == ["Shop.Till.Apply", "raise_stored_error"]
    assert shop.Till.Catch(raise_stored_error) == "KeyError: 'lost'"
    error = shop.OutOfStock("jam", None)
    assert shop.Till.Catch(raise_stored_error) == "no jam"


@pytest.mark.parametrize("rate", [1.5, 2])
def test_interface_can_be_implemented_by_two_classes(shop, rate):
    class Pricer(shop.IPricer):
        Name = property(lambda self: "flat")

        def Price(self, count):
            return rate * count

    pricer = Pricer()
    assert shop.Till.Quote(pricer) == f"flat{rate * 2:g}"
    assert shop.Echo.Object(pricer) is pricer


def test_python_class_overrides_virtual_methods(shop):
    class Half(shop.Discount):
        def __init__(self):
            super().__init__(0.5)

        def TryApply(self, price, reduced):
            return True, price * self.Rate

        def Describe(self):
            return f"half {super().Describe()}"

        def Fill(self, cells):
            cells[1] = 8

    class Unfinished(shop.Discount):
        pass

    assert shop.Till.Use(Half()) == "half discount True 5 8"
    with pytest.raises(NotImplementedError, match="Unfinished does not implement TryApply"):
        shop.Till.Use(Unfinished(1.0))
    with pytest.raises(TypeError, match="cannot derive from Money"):
        type("Coin", (shop.Money,), {})


def test_interface_with_reabstracted_and_static_members_can_be_implemented(shop):
    class Guest(shop.IMustGreet):
        def Greet(self):
            return "hi"

    assert shop.Door.Knock(Guest()) == "hi"


def test_python_class_derives_from_managed_exception(shop):
    class NoJam(shop.OutOfStock):
        def __init__(self):
            super().__init__("jam", None)

    def raise_error(*arguments):
        raise NoJam

    assert shop.Till.Catch(raise_error) == "no jam"
    with pytest.raises(NoJam, match="no jam"):
        shop.Till.Apply(raise_error, 1)


def test_python_instance_lives_while_dotnet_references_it(shop, domain):
    class Pricer(shop.IPricer):
        pass

    held, dropped = Pricer(), [Pricer() for _ in range(50)]
    shop.Till.Held, held.state = held, "kept"
    references = [weakref.ref(shop.Echo.Object(pricer)) for pricer in dropped]
    del held, dropped
    domain.collect()
    assert shop.Till.Held.state == "kept"
    assert sum(bool(reference()) for reference in references) < 5  # Stale stack words may retain a few instances.


def test_tasks_are_awaitable_and_cancellable(shop):
    async def double_async(number):
        await asyncio.sleep(0)
        return number * 2

    async def main():
        assert await asyncio.gather(shop.Later.Double(1), shop.Later.Double(2)) == [2, 4]
        assert [number async for number in shop.Later.Count(3)] == [0, 1, 2]
        assert await shop.Later.Through(double_async) == 41
        with pytest.raises(shop.OutOfStock):
            await shop.Later.Fail()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(shop.Later.Forever(), 0.05)

    asyncio.run(main())
    assert shop.Later.WasCancelled


def test_dotnet_instantiates_python_class(domain, shop):
    class Flat(shop.IPricer):
        Name = "flat"

        def __init__(self):
            self.unit_price = 1.5

        def Price(self, count):
            return self.unit_price * count

    class NoDefaultConstructor(Flat):
        def __init__(self, unit_price):
            self.unit_price = unit_price

    assert shop.Till.QuoteNew(Flat) == "flat3"
    with pytest.raises(domain.type("System.MissingMethodException")):
        shop.Till.QuoteNew(NoDefaultConstructor)


def test_removing_incompatible_handler_does_nothing(shop):
    cart, seen = shop.Cart(), []
    cart.Changed += lambda _, count: seen.append(count)
    cart.Changed -= lambda: None
    cart.Add(2)
    assert seen == [2]


def test_instance_attribute_implements_abstract_property(shop):
    class Named(shop.IPricer):
        def __init__(self, name=None):
            if name:
                self.Name = name

        def Price(self, count):
            return count

    assert [(shop.Till.Quote(pricer), pricer.Name) for pricer in (Named("a"), Named("b"))] == [("a2", "a"), ("b2", "b")]
    with pytest.raises(NotImplementedError, match="get_Name"):
        shop.Till.Quote(Named())


def test_blocking_wait_writes_back_async_changes(domain, shop):
    Task = domain.type("System.Threading.Tasks.Task")  # noqa: N806
    shop.Later.Fill(first := bytearray(1), Task.Delay(50)).Wait()
    shop.Later.Fill(second := [0], Task.Delay(50)).GetAwaiter().GetResult()
    assert (first[0], second[0]) == (7, 7)
    start = domain.type("System.Threading.Tasks.TaskCompletionSource")()
    task = shop.Later.Fill(b"0", start.Task)
    start.SetResult()
    with pytest.raises(TypeError, match="read-only buffer"):
        task.GetAwaiter().GetResult()


def test_write_back_preserves_concurrent_buffer_change(domain, shop):
    entered, changed = (domain.type("System.Threading.ManualResetEventSlim")() for _ in range(2))
    content = bytearray(2)

    def modify_buffer():
        entered.Wait()
        content[1] = 1
        changed.Set()

    threading.Thread(target=modify_buffer).start()
    shop.Later.FillBetween(content, entered, changed)
    assert content == bytes([7, 1])


def test_await_writes_back_async_changes(domain, shop):
    async def main():
        start = domain.type("System.Threading.Tasks.TaskCompletionSource")()
        task = shop.Later.Fill(content := bytearray(2), start.Task)
        content[1] = 1
        start.SetResult()
        await task
        return content

    assert asyncio.run(main()) == bytes([7, 1])


@pytest.mark.parametrize("padding", range(3))
def test_infinite_callback_recursion_raises_recursion_error(shop, padding):
    def recurse_through_callback(depth):
        return shop.Till.Apply(recurse_through_callback, depth + 1)

    def add_stack_frames(frames):
        return add_stack_frames(frames - 1) if frames else recurse_through_callback(0)

    with pytest.raises(RecursionError):
        add_stack_frames(padding)
    assert shop.Till.Apply(abs, -1) == 1
