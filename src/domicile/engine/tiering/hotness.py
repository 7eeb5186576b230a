"""Selects the hot method to optimise next: the method whose unoptimised code has recently taken the most time.

An optimised caller inlines its small callees, whose counters then stop increasing. Such callees are nearly half of all
hot methods.
"""

from collections.abc import Collection

from domicile.engine.units import data
from domicile.linker.region import Region
from domicile.native.declarations import get_qualified_name
from domicile.native.objects import STUB_BYTES
from domicile.native.symbols import (
    SymbolKind,
    get_symbol_kind,
)
from domicile.runtime.tiering import HOT_COUNT, HotnessCounters
from domicile.typesystem.members import Method
from domicile.typesystem.system import TypeSystem

_DECAY_FACTOR = 0.8  # Applied at each selection.
_BYTES_WITHOUT_IL = 64


class HotnessRanking:
    def __init__(self, system: TypeSystem, region: Region) -> None:
        self._system = system
        self._region = region
        self._scores: dict[str, tuple[float, int]] = {}  # Each method's decayed count, and its IL size.

    def select_hottest_method(self, names: Collection[str]) -> str:
        image = self._region.image
        counters = self._region.memory[
            image.link_symbol(SymbolKind.STATE + get_qualified_name(HotnessCounters)) :
        ].cast("H")
        previous_scores, self._scores = self._scores, {}
        for name in names:
            count, size = previous_scores.get(name) or (0, self._get_il_size(name))
            index = image.offsets[name] // STUB_BYTES
            self._scores[name] = count * _DECAY_FACTOR + max(counters[index] - HOT_COUNT, 0), size
            counters[index] = HOT_COUNT  # The method keeps counting, but is not reported again.
        return max(names, key=lambda name: self._scores[name][0] * self._scores[name][1])

    def _get_il_size(self, name: str) -> int:
        method = data.resolve_symbol(self._system, name) if get_symbol_kind(name) == SymbolKind.METHOD else None
        return len(method.body.code) if isinstance(method, Method) and method.body else _BYTES_WITHOUT_IL
