"""Every entry of the value table converts exactly to .NET and to another process."""

import datetime
from decimal import Decimal
from uuid import UUID

import pytest

import domicile
from domicile.bridge.conversions.value_table import READERS, VALUE_TYPES, find_entry
from domicile.host.remote.by_value import deserialize_value, serialize_value

SAMPLES = {
    "int": -(10**30),
    "Decimal": Decimal("-0.10"),
    "datetime": datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.UTC),
    "date": datetime.date(2024, 2, 29),
    "time": datetime.time(1, 2, 3, 4),
    "timedelta": datetime.timedelta(-1, 2, 3),
    "UUID": UUID("00010203-0405-0607-0809-0a0b0c0d0e0f"),
}


@pytest.mark.parametrize("entry", VALUE_TYPES, ids=lambda entry: entry.name)
def test_value_round_trips_through_dotnet(domain, entry):
    value = SAMPLES[entry.name]
    assert find_entry(value) is entry
    assert entry.factories.keys() <= READERS.keys()
    classes = [domain.type(full_name) for full_name in entry.readers]
    assert [domicile.to_python(class_(value)) for class_ in classes] == [value] * len(classes)
    assert [name for name in entry.members if not any(hasattr(class_, name) for class_ in classes)] == []


@pytest.mark.parametrize("name", [entry.name for entry in VALUE_TYPES if entry.serialize])
def test_value_round_trips_through_serialization(name):
    assert repr(deserialize_value(*serialize_value(SAMPLES[name]))) == repr(SAMPLES[name])
