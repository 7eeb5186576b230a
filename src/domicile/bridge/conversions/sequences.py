"""Classifies the Python collections that are converted item by item, and writes changed items back to them."""

from collections.abc import Collection, Container, MutableSequence, Sequence
from typing import Any

from domicile.bridge.conversions.buffers import find_memoryview
from domicile.bridge.conversions.stdlib_types import find_numpy_scalar_name


def is_table(value: Any) -> bool:
    """Return whether `value` is a data frame, whose iteration yields column labels or columns instead of rows."""
    return isinstance(value, Collection) and not isinstance(value, Sequence) and hasattr(type(value), "columns")


def is_item_collection(value: Any) -> bool:
    """Return whether `value` is a collection that can be converted item by item through iteration."""
    if isinstance(value, memoryview):
        return value.ndim == 1
    return isinstance(value, Collection) and not is_table(value) and getattr(value, "ndim", None) != 0


def needs_write_back(value: Any) -> bool:
    """Return whether `value` is a mutable sequence or an array.

    A change to the copy of such a value must be written back, or must raise an exception.
    """
    return isinstance(value, MutableSequence) or hasattr(type(value), "__array__") or find_memoryview(value) is not None


def _is_stored_exactly(stored: Any, item: Any) -> bool:
    stored = stored.item() if find_numpy_scalar_name(stored) else stored
    return stored is item or (stored == item) is True or (stored != stored and item != item)


def _store_items(target: Any, items: dict[int, Any]) -> None:
    """Store `items` in `target` by index, and read each item back to detect rounding.

    On failure `target` is restored.
    """
    indexer, originals = getattr(target, "iloc", target), {}
    try:
        for index, item in items.items():
            original = indexer[index]
            indexer[index] = item
            originals[index] = original
            if not _is_stored_exactly(indexer[index], item):
                raise ValueError(
                    f"the item at index {index} must be exactly representable in `target`, but {item!r} would become "
                    f"{indexer[index]!r}"
                )
    except (TypeError, ValueError, OverflowError) as error:
        for index, original in originals.items():
            indexer[index] = original
        raise TypeError(f"cannot write the call's changes back to the {type(target).__name__}: {error}") from None


def write_sequence(target: Any, items: Sequence[Any], unchanged_indexes: Container[int]) -> None:
    """Replace the content of `target` with `items`, or raise `TypeError`.

    `target` keeps its original objects at `unchanged_indexes`.
    """
    name = type(target).__name__
    if isinstance(target, MutableSequence) and find_memoryview(target) is None:
        if (max_length := getattr(target, "maxlen", None)) is not None and len(items) > max_length:
            raise TypeError(f"cannot write {len(items)} items back to a {name} whose maxlen is {max_length}")
        originals = list(target)
        merged = [
            originals[index] if index in unchanged_indexes and index < len(originals) else item
            for index, item in enumerate(items)
        ]
        if isinstance(target, list):
            target[:] = merged
        else:
            target.clear()
            target.extend(merged)
    elif len(items) != len(target):
        raise TypeError(f"cannot write {len(items)} items back to the {name} of length {len(target)}")
    elif getattr(target, "ndim", 1) != 1:
        raise TypeError(f"cannot write replaced rows back to the {name} of rank {target.ndim}: expected rank 1")
    else:
        _store_items(target, {index: item for index, item in enumerate(items) if index not in unchanged_indexes})
