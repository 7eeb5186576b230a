"""Helpers for the tests of host managers."""

import runpy
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import domicile
from support.harness import TESTS

MB = 1 << 20


@contextmanager
def open_managed_domain(toolchain, class_name, memory_limit=None, **managers):
    """Yield a domain that has `managers` and `memory_limit`, and its class `class_name`.

    `toolchain` compiles the class from its C# file in `tests/host/`.
    """
    library = toolchain.compile_library(TESTS / "host" / f"{class_name}.cs")
    with domicile.Domain(host=SimpleNamespace(**managers) if managers else None, memory_limit=memory_limit) as domain:
        yield domain, domain.load(library).type(class_name)


def run_example(name, *arguments):
    with mock.patch.object(sys, "argv", [name, *map(str, arguments)]):
        runpy.run_path(str(TESTS.parent / "examples/host" / name), run_name="__main__")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False
