"""The `memory` manager: two domains share one memory budget."""

import domicile
from domicile.managers.memory import Budget


class Host:
    memory = Budget(64 << 20)


with domicile.Domain(host=Host) as first, domicile.Domain(host=Host) as second:
    held = first.type("System.IO.MemoryStream")(40 << 20)
    try:
        second.type("System.IO.MemoryStream")(40 << 20)
    except domicile.MemoryLimitExceeded:
        print("the second must wait")
    first.close()
    print("now it has", second.type("System.IO.MemoryStream")(40 << 20).Capacity >> 20, "MB")
