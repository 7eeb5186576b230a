"""The `io` manager: .NET's timers and sockets complete on the asyncio loop, so their callbacks may call asyncio."""

import asyncio
from types import SimpleNamespace

import domicile
from domicile.managers.io import OnEventLoop


async def main() -> None:
    loop = asyncio.get_running_loop()
    ticks: asyncio.Queue[str] = asyncio.Queue()  # `asyncio.Queue` is not thread-safe.

    def on_tick(state: object) -> None:
        ticks.put_nowait("on the loop" if asyncio.get_running_loop() is loop else "elsewhere")

    host = SimpleNamespace(io=OnEventLoop(loop))
    with domicile.Domain(host=host) as domain, domain.type("System.Threading.Timer")(on_tick, None, 0, 10):
        for _ in range(3):
            print("tick", await ticks.get())


asyncio.run(main())
