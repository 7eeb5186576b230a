"""Domicile: a .NET runtime written in Python."""

# Every start imports this module, so it has almost no eager imports.
from domicile.errors import (
    BadImage,
    Closed,
    Denied,
    Error,
    Exited,
    Interrupted,
    ManagedError,
    MemoryLimitExceeded,
    StackOverflow,
    Timeout,
    VerificationError,
)
lazy from domicile.bridge.conversions.stdlib_types import to_python
lazy from domicile.engine.unload_reports import PluginState, UnloadReport
lazy from domicile.host.base_domain import Assembly
lazy from domicile.host.domain import Domain
lazy from domicile.host.plugins import Plugin

__all__ = [
    "Assembly",
    "BadImage",
    "Closed",
    "Denied",
    "Domain",
    "Error",
    "Exited",
    "Interrupted",
    "ManagedError",
    "MemoryLimitExceeded",
    "Plugin",
    "PluginState",
    "StackOverflow",
    "Timeout",
    "UnloadReport",
    "VerificationError",
    "to_python",
]
