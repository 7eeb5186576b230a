"""The `gc` manager: set a fixed nursery size, record pauses, and ignore `GC.Collect`."""

import domicile
from domicile.managers.gc import Collection


class Collector:
    def __init__(self) -> None:
        self.pauses: list[float] = []

    def nursery_size(self) -> int:
        return 1 << 20

    def permit(self, generation: int) -> bool:
        return False

    def collected(self, collection: Collection) -> None:
        self.pauses.append(collection.pause)


class Host:
    gc = Collector()


with domicile.Domain(host=Host) as domain:
    domain.type("System.GC").Collect()
    print("collections after GC.Collect:", domain.gc_statistics().collections)
    for _ in range(100):
        domain.type("System.IO.MemoryStream")(100_000)
    print(f"{len(Host.gc.pauses)} pauses, the longest of {max(Host.gc.pauses):.6f} s")
