"""Helpers for the tests of the `tasks`, `sync`, `thread_pool` and `io` managers."""

from contextlib import contextmanager
from types import SimpleNamespace

import domicile
from support.harness import TESTS

TIMEOUT_SECONDS = 120


class SchedulingTypes:
    """Exposes the classes of `tests/host/Scheduling.cs` as attributes."""

    def __init__(self, domain, assembly):
        self.domain, self._assembly = domain, assembly

    def __getattr__(self, name):
        return self._assembly.type(f"Scheduling.{name}")


@contextmanager
def open_scheduling_domain(toolchain, timeout=None, **managers):
    with domicile.Domain(host=SimpleNamespace(**managers) if managers else None, timeout=timeout) as domain:
        yield SchedulingTypes(domain, domain.load(toolchain.compile_library(TESTS / "host" / "Scheduling.cs")))
