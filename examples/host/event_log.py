"""The `events` manager: log the exceptions that a library throws, caught or not."""

import contextlib

import domicile
from domicile.managers.failures import Failure


class Log:
    def exception_thrown(self, type_name: str, message: str) -> None:
        print(f"thrown: {type_name}: {message}")

    def limit_hit(self, failure: Failure, description: str) -> None:
        print(f"{failure.name}: {description}")

    def domain_unloaded(self) -> None:
        print("closed")


class Host:
    events = Log()


with domicile.Domain(host=Host, memory_limit=64 << 20) as domain:
    with contextlib.suppress(domicile.ManagedError):
        domain.type("System.Collections.Stack")().Pop()
    with contextlib.suppress(domicile.MemoryLimitExceeded):
        domain.type("System.IO.MemoryStream")(1 << 30)
