"""The deny list of a host or `run --deny`: API categories, and individual methods of the class library."""

from collections.abc import Iterable

CATEGORIES = ("files", "network", "processes", "threads", "environment", "native", "unsafe")


def parse_deny_list(deny: str | Iterable[str]) -> frozenset[str]:
    """Validate the deny list `deny`, and return its entries.

    Any entry implies the "native" and "unsafe" categories, since native or unsafe code could bypass the deny list.
    """
    entries = {deny} if isinstance(deny, str) else set(deny)
    for entry in entries - {"all", *CATEGORIES}:
        if not isinstance(entry, str) or not all(entry.partition("::")):
            raise ValueError(
                f"cannot deny {entry!r}: each entry of deny must be 'all', a category ({', '.join(CATEGORIES)}) or "
                "Namespace.Type::Method"
            )
    implied = CATEGORIES if "all" in entries else ("native", "unsafe") if entries else ()
    return frozenset({*entries, *implied} - {"all"})


def get_denied_methods(denied: Iterable[str]) -> list[str]:
    return sorted(set(denied) - set(CATEGORIES))
