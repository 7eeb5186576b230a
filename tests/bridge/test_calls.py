"""Member access and overload resolution. Calls are repeated, since the second call uses the inline cache."""

import inspect
import traceback

import numpy as np
import pytest

import domicile


def test_overload_resolution_is_independent_of_call_order(shop, domain):
    single = domain.type("System.Single")
    cases = [
        (2**40, "long"),
        (1, "int"),
        (0.1, "double"),
        (-(2**31) - 1, "long"),
        (single(1), "float"),
        (2**31 - 1, "int"),
    ]
    for value, expected in cases * 2:
        assert shop.Which.Number(value) == expected
    for value, expected in [(-1, "short"), (255, "short"), (5, "short")] * 2:
        assert shop.Which.Narrow(value, "") == expected
    for value, expected in [("ab", "object"), ("a", "char"), ("😀", "object"), ("", "object")] * 2:
        assert shop.Which.Text(value) == expected
    assert domain.type("System.Math").Max(0.1, 0.2) == 0.2
    assert shop.Which.Number.Overloads[domain.type("System.Byte")](3) == "byte"


def test_overload_error_lists_candidates(shop, domain):
    with pytest.raises(TypeError, match=r"Which.Narrow cannot take \(int, float\)") as caught:
        shop.Which.Narrow(1, 2.0)
    assert "String Narrow(Int16 x, String y): y: expected String, not float" in str(caught.value)
    with pytest.raises(TypeError, match="ambiguous between these overloads"):
        domain.type("System.Text.StringBuilder")().Append(None)
    with pytest.raises(TypeError, match="there is no parameter cost"):
        shop.Cart().Add(1, cost=2)


def test_optional_keyword_params_out_and_ref_arguments_bind(shop):
    for _ in range(2):
        assert shop.Cart().Owner == "nobody"
        assert shop.Cart(owner="Ann").Add(1).Note == "Large 1.5"
        assert shop.Cart().Add(size=shop.Size.Small, count=1).Note == "Small 1.5"
        assert shop.Numbers.Span(to=5, from_=3) == shop.Numbers.Span(**{"from": 3, "to": 5}) == 2
        assert [shop.Which.Rest("n", *rest) for rest in ((), (1,), (1, 2), ([1, 2, 3],))] == ["n0", "n1", "n2", "n3"]
        assert shop.Echo.Split(8, "a") == shop.Echo.Split(8, None, "a") == (True, 4, "a!")


def test_properties_fields_indexers_and_nested_types_are_accessible(shop):
    cart = shop.Cart()
    cart.Owner, shop.Cart.Opened = "Bo", 5
    assert (cart.Owner, shop.Cart.Opened, cart.Opened, shop.Cart.Limit) == ("Bo", 5, 5, 9)
    assert (cart[1, "a"], shop.Cart.Line.Name, cart.Label("to ")) == ("1a", "line", "to Bo")


def test_invalid_assignment_raises(shop):
    cart = shop.Cart()
    with pytest.raises(AttributeError, match="Did you mean 'Owner'"):
        cart.Ownr = "Bo"
    with pytest.raises(AttributeError, match="Did you mean 'Opened'"):
        shop.Cart.opened = 1
    with pytest.raises(AttributeError, match=r"Cart\.Count cannot be set"):
        cart.Count = 1
    with pytest.raises(AttributeError, match="constant"):
        shop.Cart.Limit = 1
    with pytest.raises(TypeError, match="expected String, not int"):
        cart.Owner = 1


def test_one_object_has_one_wrapper(shop, domain):
    carts = [shop.Cart() for _ in range(2000)]
    domain.collect()
    assert all(cart.Add(1) is cart for cart in carts)
    with pytest.raises(ReferenceError, match="constructor has not run"):
        shop.Cart.__new__(shop.Cart).Add(1)


def test_structs_and_enums_support_operators(shop):
    money, size = shop.Money, shop.Size
    assert (money(2) + 3 * money(5)).Cents == 17
    assert money() < money(1) == money(1)
    assert shop.Echo.Money("12").Cents == 12
    assert (int(size.Small | size.Large), size(2), str(size.Small)) == (3, size.Large, "Small")
    with pytest.raises(TypeError, match="unsupported operand"):
        money(1) + 1.5
    with pytest.raises(TypeError, match="expected Size, not int"):
        shop.Cart().Add(1, 2)


def test_type_arguments_are_explicit_or_inferred(shop, domain):
    values = [1, 2**40, 1.5, "a", shop.Cart(), 1]
    assert [shop.Which.Generic(value) for value in values] == ["Int32", "Int64", "Double", "String", "Cart", "Int32"]
    assert (shop.Which.Generic[float](1), shop.Which.Items([1, 2.5])) == ("Double", "Double")
    with pytest.raises(TypeError, match="cannot take the arguments"):
        domain.type("System.Nullable")[str]


def test_collections_support_python_protocols(domain):
    numbers = domain.type("System.Collections.Generic.List")[int]([3, 1, 2])
    numbers[-1] = 4
    del numbers[1]
    assert (list(numbers), len(numbers), 4 in numbers, "a" in numbers, numbers[::-1]) == (
        [3, 4],
        2,
        True,
        False,
        [4, 3],
    )
    assert list(numbers.Where(lambda number: number > 3).Select(str)) == ["4"]
    assert isinstance(numbers, domain.type("System.Collections.IEnumerable"))
    with pytest.raises(IndexError):
        numbers[2]
    table = domain.type("System.Collections.Generic.Dictionary")[str, int]({"a": 1})
    table["b"] = 2
    assert (dict(table), table.get("c", 0)) == ({"a": 1, "b": 2}, 0)
    with pytest.raises(KeyError):
        table["c"]


def test_dynamic_members_act_as_attributes(domain):
    bag = domain.type("System.Dynamic.ExpandoObject")()
    bag.answer = 42
    assert (bag.answer, bag["answer"], "answer" in dir(bag)) == (42, 42, True)
    del bag.answer
    assert not hasattr(bag, "answer")


def test_with_and_for_statements_call_dispose(shop):
    with shop.Cart() as cart:
        assert not cart.IsDisposed
    assert cart.IsDisposed
    ended = []
    for number in shop.Till.Counting(lambda: ended.append(True)):
        if number == 2:
            break
    assert ended == [True]


def test_managed_exception_keeps_type_cause_and_frames(shop, domain):
    with pytest.raises(shop.OutOfStock, match=r"^no tea$") as caught:
        shop.Till.Fail()
    assert isinstance(caught.value, domicile.ManagedError)
    assert isinstance(caught.value.__cause__, domain.type("System.InvalidOperationException"))
    frames = traceback.extract_tb(caught.tb)
    assert [frame.name for frame in frames] == ["test_managed_exception_keeps_type_cause_and_frames", "Shop.Till.Fail"]
    assert frames[-1].filename.endswith("Shop.cs")


def test_members_have_docstrings_and_signatures(shop):
    assert "Holds what a customer has chosen." in shop.Cart.__doc__
    assert "Adds count items." in shop.Cart().Add.__doc__
    assert list(inspect.signature(shop.Cart().Add).parameters) == ["count", "size", "price"]
    assert str(inspect.signature(shop.Cart)) == "(owner: 'String' = 'nobody')"
    assert {"Add", "Owner", "Label", "ToString"} <= set(dir(shop.Cart))


def test_assignment_to_temporary_struct_raises(domain, shop):
    prices = domain.type("System.Array")[shop.Money](1)
    with pytest.raises(TypeError, match="only change a copy"):
        prices[0].Cents = 5
    price = prices[0]
    price.Cents = 5
    prices[0] = price
    held = [shop.Money(1)]
    held[0].Cents = 2
    assert (prices[np.int64(-1)].Cents, held[0].Cents) == (5, 2)


def test_tuples_and_pairs_unpack(domain):
    quotient, rest = domain.type("System.ValueTuple")[int, str](7, "a")
    table = domain.type("System.Collections.Generic.Dictionary")[object, int]()
    table[1, 2] = 3
    assert (quotient, rest, table[1, 2], [(key, value) for key, value in table]) == (7, "a", 3, [((1, 2), 3)])
