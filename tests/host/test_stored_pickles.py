"""Pickles that the first release wrote, on .NET 10.0.12, must load in every later release."""

import pickle
from pathlib import Path

import pytest


def load_pickle(name):
    return pickle.loads(Path(__file__).with_name("pickles").joinpath(f"{name}.pickle").read_bytes())


@pytest.fixture(scope="module")
def unpickled_domain():
    with load_pickle("string_builder")._clr_bridge.owner as domain:
        yield domain


def test_class_loads(unpickled_domain):
    assert load_pickle("string_builder") is unpickled_domain.type("System.Text.StringBuilder")
    assert load_pickle("list_of_int") is unpickled_domain.type("System.Collections.Generic.List")[int]


@pytest.mark.usefixtures("unpickled_domain")
@pytest.mark.parametrize(("name", "result_type"), [("math_abs", int), ("math_abs_of_double", float)])
def test_static_method_loads_with_its_overloads(name, result_type):
    result = load_pickle(name)(-3)
    assert (result, type(result)) == (3, result_type)


def test_enum_value_loads(unpickled_domain):
    value, day_of_week = load_pickle("friday"), unpickled_domain.type("System.DayOfWeek")
    assert (value, type(value)) == (day_of_week.Friday, day_of_week)
