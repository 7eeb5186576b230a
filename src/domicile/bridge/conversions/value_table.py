"""The standard library's value types. One entry of `VALUE_TYPES` serves the bridge, isolated domains and wheels.

Types are identified by name, to avoid importing their modules: a module that is not imported has no instances.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any
lazy import datetime
lazy from decimal import Decimal
lazy from uuid import UUID

Factory = Callable[[Any, Any], Any]  # Takes the .NET class and a Python value.

_TICKS_PER_MICROSECOND, _MAX_SCALE, _DECIMAL_BITS = 10, 28, 96
_NANOSECONDS_PER_TICK = 100


class TableEntry:
    """The conversion entry for one Python type. This class is not a `NamedTuple`, to keep warm starts fast."""

    def __init__(
        self,
        module: str,
        name: str,
        factories: dict[str, Factory],
        readers: dict[str, Callable[[Any], Any]],
        members: tuple[str, ...],
        serialize: Callable[[Any], tuple[Any, ...]] | None = None,
        deserialize: Callable[..., Any] | None = None,
    ) -> None:
        self.module, self.name = module, name
        self.factories = factories  # By the full name of the .NET type. The first is the default.
        self.readers = readers  # The conversions to Python, by the full name of the .NET type.
        self.members = members  # The .NET members that `readers` use, which a wheel must include.
        # To and from the fields that are sent to another process. None for a type that the wire format has itself.
        self.serialize = serialize
        self.deserialize = deserialize  # Its arguments may come from an untrusted child.


# Python to .NET.


def _get_nanoseconds(value: Any) -> int:
    """Return the sub-microsecond nanoseconds of the time or duration `value`, as pandas' subclasses store them."""
    return int(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0))


def _is_missing_time(value: Any) -> bool:
    """Return whether `value` is pandas' `NaT`, which is an instance of `datetime` without a date."""
    return value is not None and value is getattr(sys.modules.get("pandas"), "NaT", None)


def _count_ticks(duration: Any) -> int:
    microseconds: int = (duration.days * 86400 + duration.seconds) * 1_000_000 + duration.microseconds
    return microseconds * _TICKS_PER_MICROSECOND + _get_nanoseconds(duration) // _NANOSECONDS_PER_TICK


def _count_ticks_since_epoch(timestamp: Any) -> int:
    """Return the number of ticks from year 1 to `timestamp`.

    The count is computed from the fields of `timestamp`, since a subclass's arithmetic may overflow.
    """
    naive = datetime.datetime(
        timestamp.year,
        timestamp.month,
        timestamp.day,
        timestamp.hour,
        timestamp.minute,
        timestamp.second,
        timestamp.microsecond,
    )
    return _count_ticks(naive - datetime.datetime.min) + _get_nanoseconds(timestamp) // _NANOSECONDS_PER_TICK


def _split_decimal(number: Any) -> tuple[int, bool, int]:
    """Return the coefficient, sign and scale of `number`. Only trailing zeros are dropped."""
    sign, digits, exponent = Decimal(number).as_tuple()
    if not isinstance(exponent, int) or (any(digits) and len(digits) + exponent > _MAX_SCALE + 1):
        raise OverflowError(
            f"{Decimal(number):.6g} is out of range for Decimal, whose magnitude must be below 2**{_DECIMAL_BITS}"
        )
    digit_count = len(digits)
    while (
        exponent < 0
        and digit_count
        and not digits[digit_count - 1]
        and (-exponent > _MAX_SCALE or digit_count > _MAX_SCALE)
    ):
        digit_count, exponent = digit_count - 1, exponent + 1
    if not any(digits):
        return 0, bool(sign), min(max(-exponent, 0), _MAX_SCALE)
    if -exponent <= _MAX_SCALE:
        integer = int("".join(map(str, digits[:digit_count]))) * 10 ** max(exponent, 0)
        if not integer >> _DECIMAL_BITS:
            return integer, bool(sign), max(-exponent, 0)
    raise (
        OverflowError
        if exponent >= 0
        else ValueError(
            f"`number` must fit a {_DECIMAL_BITS}-bit coefficient and a scale of {_MAX_SCALE}, but {number} has more "
            "digits than a Decimal holds"
        )
    )


def _create_decimal(class_: Any, number: Any) -> Any:
    integer, is_negative, scale = _split_decimal(number)
    return class_(*memoryview(integer.to_bytes(12, "little")).cast("i"), is_negative, scale)


def _create_date_time(class_: Any, timestamp: Any) -> Any:
    """Return `timestamp` as an instance of `class_`, the `DateTime` class.

    An aware datetime is converted to UTC.
    """
    kinds, offset = class_._clr_bridge.get_core_class("System.DateTimeKind"), timestamp.utcoffset()
    if offset is None:
        return class_(_count_ticks_since_epoch(timestamp), kinds.Unspecified)
    return class_(_count_ticks_since_epoch(timestamp) - _count_ticks(offset), kinds.Utc)


def _create_date_time_offset(class_: Any, timestamp: Any) -> Any:
    return class_(_count_ticks_since_epoch(timestamp), timestamp.utcoffset())


def _create_time_only(class_: Any, time: Any) -> Any:
    return class_(time.hour, time.minute, time.second, *divmod(time.microsecond, 1000))


def _create_big_integer(class_: Any, number: int) -> Any:
    return class_(number.to_bytes(number.bit_length() // 8 + 1, "little", signed=True))


def _is_decimal_coefficient(value: Any) -> bool:
    """Return whether `value` is an int in the range of `System.Decimal`, without importing `decimal`."""
    return isinstance(value, int) and value.bit_length() <= _DECIMAL_BITS


def check_exactness(value: Any, name: str) -> Exception | None:
    """Return the error to raise if the .NET type `name` cannot hold `value` exactly, or None."""
    if name == "System.DateTimeOffset" and value.utcoffset() is None:
        return TypeError("DateTimeOffset requires an aware datetime, not a naive one")
    if name == "System.TimeOnly" and value.tzinfo:
        return TypeError("TimeOnly requires a time without tzinfo")
    if _get_nanoseconds(value) % _NANOSECONDS_PER_TICK:
        return ValueError(f"{value} is not a multiple of .NET's tick of 100 ns; round it first")
    if name == "System.Decimal" and not _is_decimal_coefficient(value):
        try:
            _split_decimal(value)
        except (OverflowError, ValueError) as error:
            return error
    return None


# .NET to Python.


def _read_duration(value: Any) -> datetime.timedelta:
    return datetime.timedelta(microseconds=value.Ticks // _TICKS_PER_MICROSECOND)


def _read_naive_datetime(value: Any) -> datetime.datetime:
    return datetime.datetime.min + _read_duration(value)


def _read_date_time(value: Any) -> datetime.datetime:
    timestamp, kind = _read_naive_datetime(value), str(value.Kind)
    if kind == "Local":
        return timestamp.astimezone()
    return timestamp.replace(tzinfo=datetime.UTC if kind == "Utc" else None)


def _read_date_time_offset(value: Any) -> datetime.datetime:
    return _read_naive_datetime(value).replace(tzinfo=datetime.timezone(_read_duration(value.Offset)))


def _read_decimal(value: Any) -> Decimal:
    *parts, flags = (part % (1 << 32) for part in type(value).GetBits(value))
    digits = str(sum(part << 32 * index for index, part in enumerate(parts)))
    return Decimal(f"{'-' * (flags >> 31)}{digits}e-{flags >> 16 & 0xFF}")


# Between processes.


def _serialize_time(time: Any) -> tuple[Any, ...]:
    """Serialize `time`. Its UTC offset is None if it is naive, and zero if the offset depends on the date."""
    offset = None if time.tzinfo is None else time.utcoffset() or datetime.timedelta()
    return time.hour, time.minute, time.second, time.microsecond, offset


def _serialize_datetime(value: Any) -> tuple[Any, ...]:
    return datetime.date(value.year, value.month, value.day), value.time(), value.utcoffset(), _get_nanoseconds(value)


def _serialize_duration(duration: Any) -> tuple[Any, ...]:
    """Return the serialized form of `duration`.

    A subclass's value outside the range of `timedelta` raises an exception in the sender, not in the receiver.
    """
    base_duration = datetime.timedelta(duration.days, duration.seconds, duration.microseconds)
    return base_duration.days, base_duration.seconds, base_duration.microseconds, _get_nanoseconds(duration)


def _create_zone(offset: Any) -> datetime.timezone | None:
    return None if offset is None else datetime.timezone(offset)


@cache
def _create_nanosecond_class(base: type) -> Any:
    """Return a subclass of `base` whose instances can have a `nanosecond` attribute."""
    return type(base.__name__, (base,), {})


def _create_with_nanoseconds(base: type, create: Callable[[Any], Any], nanoseconds: int) -> Any:
    """Return `create(base)`, or an instance of a subclass of `base` that stores `nanoseconds` if they are nonzero."""
    if not nanoseconds:
        return create(base)
    value = create(_create_nanosecond_class(base))
    value.nanosecond = int.__index__(nanoseconds)
    return value


def _deserialize_time(hour: int, minute: int, second: int, microsecond: int, offset: Any) -> datetime.time:
    return datetime.time(hour, minute, second, microsecond, _create_zone(offset))


def _deserialize_datetime(date: Any, time: Any, offset: Any, nanoseconds: int) -> Any:
    zone = _create_zone(offset)
    return _create_with_nanoseconds(datetime.datetime, lambda class_: class_.combine(date, time, zone), nanoseconds)


def _deserialize_duration(days: int, seconds: int, microseconds: int, nanoseconds: int) -> Any:
    return _create_with_nanoseconds(datetime.timedelta, lambda class_: class_(days, seconds, microseconds), nanoseconds)


def _create_date(class_: Any, date: Any) -> Any:
    return class_(date.year, date.month, date.day)


# `datetime` precedes its base class `date`.
VALUE_TYPES = (
    TableEntry(
        "builtins",
        "int",
        factories={"System.Numerics.BigInteger": _create_big_integer, "System.Decimal": _create_decimal},
        readers={
            "System.Numerics.BigInteger": lambda value: int.from_bytes(value.ToByteArray(), "little", signed=True)
        },
        members=("ToByteArray",),
    ),
    TableEntry(
        "decimal",
        "Decimal",
        factories={"System.Decimal": _create_decimal},
        readers={"System.Decimal": _read_decimal},
        members=("GetBits",),
        serialize=lambda number: (str(number),),
        deserialize=lambda text: Decimal(str.__str__(text)),
    ),
    TableEntry(
        "datetime",
        "datetime",
        factories={"System.DateTime": _create_date_time, "System.DateTimeOffset": _create_date_time_offset},
        readers={"System.DateTime": _read_date_time, "System.DateTimeOffset": _read_date_time_offset},
        members=("Kind", "Offset", "Ticks"),
        serialize=_serialize_datetime,
        deserialize=_deserialize_datetime,
    ),
    TableEntry(
        "datetime",
        "date",
        factories={"System.DateOnly": _create_date, "System.DateTime": _create_date},
        readers={"System.DateOnly": lambda value: datetime.date.fromordinal(value.DayNumber + 1)},
        members=("DayNumber",),
        serialize=lambda date: (date.year, date.month, date.day),
        deserialize=lambda year, month, day: datetime.date(year, month, day),
    ),
    TableEntry(
        "datetime",
        "time",
        factories={"System.TimeOnly": _create_time_only},
        readers={"System.TimeOnly": lambda value: _read_naive_datetime(value).time()},
        members=("Ticks",),
        serialize=_serialize_time,
        deserialize=_deserialize_time,
    ),
    TableEntry(
        "datetime",
        "timedelta",
        factories={"System.TimeSpan": lambda class_, duration: class_(_count_ticks(duration))},
        readers={"System.TimeSpan": _read_duration},
        members=("Ticks",),
        serialize=_serialize_duration,
        deserialize=_deserialize_duration,
    ),
    TableEntry(
        "uuid",
        "UUID",
        factories={"System.Guid": lambda class_, identifier: class_(identifier.bytes_le)},
        readers={"System.Guid": lambda value: UUID(bytes_le=bytes(value.ToByteArray()))},
        members=("ToByteArray",),
        serialize=lambda identifier: (identifier.bytes,),
        deserialize=lambda content: UUID(bytes=bytes.__bytes__(content)),
    ),
)
READERS = {name: reader for entry in VALUE_TYPES for name, reader in entry.readers.items()}


def find_entry(value: Any) -> TableEntry | None:
    """Return the entry of `VALUE_TYPES` for the type of `value`, or None."""
    for entry in VALUE_TYPES:
        if isinstance(value, getattr(sys.modules.get(entry.module), entry.name, ())):
            return None if isinstance(value, bool) or _is_missing_time(value) else entry
    return None
