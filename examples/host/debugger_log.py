"""The `debugging` manager: name the program's threads, and print its debugger log and breakpoints."""

import domicile
from domicile.managers.debugging import Stack


class Debugger:
    def name_task(self, thread_id: int, name: str | None) -> str:
        return f"tenant 7: {name or 'unnamed'}"

    def log(self, level: int, category: str | None, message: str | None) -> None:
        print(f"[{category}] {message}")

    def breakpoint(self, stack: Stack) -> None:
        print(stack)


class Host:
    debugging = Debugger()


with domicile.Domain(host=Host) as domain:
    debugger = domain.type("System.Diagnostics.Debugger")
    debugger.Log(0, "orders", "starting a thread")
    thread = domain.type("System.Threading.Thread")(domain.type("System.Threading.ThreadStart")(debugger.Break))
    thread.Start()
    thread.Join()
