"""The statistics that `JitInfo` reports. They count only methods compiled in this run, not cached or saved code."""

from collections import Counter

from domicile.corelib.eventing import JitTotals
from domicile.engine.records import view_struct
from domicile.linker.region import Region
from domicile.native.context import Context, JitCounters, Request
from domicile.native.declarations import get_qualified_name
from domicile.native.symbols import SymbolKind
from domicile.native.types import get_member_offset

_TOTALS = SymbolKind.STATE + get_qualified_name(JitTotals)


def flush_statistics(statistics: Counter[str], region: Region, request: int = 0) -> None:
    """Add `statistics` to the totals in `region` and of the thread that waits for `request`, then clear them."""
    if not statistics:
        return
    addresses = [region.resolve_symbol(_TOTALS) + get_member_offset(JitTotals, "compiled")]
    if request:
        addresses.append(view_struct(Request, request)["caller"] + get_member_offset(Context, "jit_counters"))
    for address in addresses:
        record = view_struct(JitCounters, address)
        for name, amount in statistics.items():
            record[name] += amount
    statistics.clear()
