"""The configuration that a host passes to a domain."""

import os
from collections.abc import Collection
from typing import Any, NamedTuple

from domicile.errors import Error

# The runtime reads these once, as the domain starts, and each changes the behaviour of a program.
_STARTUP_PROPERTY_PREFIXES = ("System.GC.HeapHardLimit", "System.GC.HighMemoryPercent", "System.Globalization.")


class Settings(NamedTuple):
    """The settings that are part of the cache key of the domain's image."""

    framework: str | None
    properties: dict[str, str]  # In the form of `configProperties` in `runtimeconfig.json`.
    finds_dependencies: bool = True  # False if a manager provides dependencies, instead of each library's directory.
    has_symbol_store: bool = False  # If true, the image stores no data from a PDB.
    deny: tuple[str, ...] = ()
    untrusted: tuple[str, ...] = ()  # Names of the libraries that were loaded with `trusted=False`.

    def merge_program_properties(self, path: str, properties: dict[str, str], *, has_started: bool) -> Settings:
        """Return these settings with the `properties` of the program at `path` added.

        If `has_started` is true, the domain is running: raise `Error` for a property that takes effect only at startup.
        """
        changes = {name: value for name, value in properties.items() if self.properties.get(name) != value}
        if "System.GC.Server" in self.properties or has_started:  # The host's GC mode takes precedence.
            changes.pop("System.GC.Server", None)
        for name, value in changes.items():
            if (
                has_started
                and name.startswith(_STARTUP_PROPERTY_PREFIXES)
                and value != self.properties.get(name, "false")
            ):
                raise Error(
                    f"cannot run {path}: its runtimeconfig.json sets {name} to {value}, but the domain has started\n"
                    "  help: run it before the domain is first used, or in another Domain"
                )
        return self._replace(properties=self.properties | changes)


class Libraries(NamedTuple):
    """The assemblies that the host has loaded, in load order."""

    paths: dict[str, str]  # Keyed by lower-case assembly name.
    snapshots: dict[str, bytes]  # File contents at load time, keyed by path.

    def with_library(self, name: str, path: str, content: bytes) -> Libraries:
        return Libraries(self.paths | {name: path}, self.snapshots | {path: content})


class Control(NamedTuple):
    """The host object, and the keyword arguments of `Domain` that select built-in managers."""

    host: object = None
    timeout: float | None = None
    memory_limit: int | None = None
    deny: str | Collection[str] = ()


def create_already_loaded_error(path: str, loaded_path: str) -> Error:
    return Error(f"cannot load {path}: this domain already has {loaded_path}\n  help: load it in another Domain")


def read_debug_switches() -> dict[str, Any]:
    """Return the debugger and profiler switches that the environment enables. Any of them disables the image cache."""
    return {name: True for name in ("debug", "gdb", "perf_map") if os.environ.get(f"DOMICILE_{name.upper()}") == "1"}
