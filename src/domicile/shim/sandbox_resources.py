"""Resources that are passed to a sandboxed process, which cannot open files or start processes itself.

Like the sandbox, the resources are process-wide. They do not affect generated code.
"""

from collections.abc import Iterator
from typing import NamedTuple


class SandboxResources(NamedTuple):
    read_only_unit_stores: tuple[str, ...] = ()  # Searched in addition to the writable store.
    worker_sockets: Iterator[int] | None = None  # The unused sockets to the parent's workers. None allows spawning.


_installed: SandboxResources | None = None


def install_sandbox_resources(resources: SandboxResources) -> None:
    """Install `resources` as the sandbox resources of this process.

    Call this function once, before the process creates an engine.
    """
    global _installed
    if _installed is not None:
        raise RuntimeError("cannot install `resources`: the sandbox resources of this process are already installed")
    _installed = resources


def get_sandbox_resources() -> SandboxResources:
    return _installed or SandboxResources()
