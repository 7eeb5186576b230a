"""A class that derives from a .NET type has only its own annotations, and inherits no annotations from the bridge."""

import dataclasses
import inspect
import typing

import pytest

import domicile


@pytest.fixture(scope="module")
def isolated_domain(toolchain):
    with domicile.Domain(isolation="process") as domain:
        yield domain


@pytest.fixture(
    params=[
        ("domain", "System.Object"),
        ("domain", "System.Exception"),
        ("domain", "System.IDisposable"),
        ("isolated_domain", "System.IDisposable"),
    ],
    ids="-".join,
)
def base(request):
    fixture_name, type_name = request.param
    return request.getfixturevalue(fixture_name).type(type_name)


def test_derived_class_has_its_own_annotations(base):
    class Counter(base):
        count: int
        unit: Unit

        def Dispose(self): ...  # noqa: N802

    class Unit: ...

    class Child(Counter): ...

    assert Counter.__annotations__ == {"count": int, "unit": Unit}
    assert Child.__annotations__ == {}
    assert typing.get_type_hints(Child) == {"count": int, "unit": Unit}


def test_derived_class_can_be_a_dataclass(base):
    @dataclasses.dataclass
    class Counter(base):
        count: int = 3

        def Dispose(self): ...  # noqa: N802

    assert dataclasses.asdict(Counter(4)) == {"count": 4}


@pytest.mark.parametrize("fixture_name", ["domain", "isolated_domain"])
@pytest.mark.parametrize("type_name", ["System.Object", "System.Exception", "System.IDisposable", "System.DateTime"])
def test_managed_class_has_no_annotations(request, fixture_name, type_name):
    class_ = request.getfixturevalue(fixture_name).type(type_name)
    assert class_.__annotations__ == typing.get_type_hints(class_) == {}


@pytest.mark.parametrize("class_", [domicile.Assembly, domicile.Domain, domicile.Plugin])
def test_annotations_of_public_methods_can_be_evaluated(class_):
    for name, function in inspect.getmembers(class_, inspect.isfunction):
        if not name.startswith("_"):
            assert "return" in typing.get_type_hints(function), name
