"""Tuning of CPython's cyclic collector for compiler processes."""

import gc


def reduce_full_collections() -> None:
    """Increase CPython's garbage collection thresholds.

    IR is short-lived and types are permanent. With the default thresholds, collections take a third of the time.
    """
    gc.set_threshold(5000, 1000, 2)
