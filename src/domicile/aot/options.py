"""The options of a build, and the runtime properties that it sets."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from domicile.aot.cpu_targets import PORTABLE
from domicile.errors import Error
from domicile.metadata import schema
from domicile.metadata.assembly import AssemblyFile
from domicile.shim.application import Application

# These contain paths of the build machine.
_HOST_PROPERTIES = (
    "APP_CONTEXT_BASE_DIRECTORY",
    "APP_CONTEXT_DEPS_FILES",
    "FX_DEPS_FILE",
    "NATIVE_DLL_SEARCH_DIRECTORIES",
    "PLATFORM_RESOURCE_ROOTS",
    "PROBING_DIRECTORIES",
    "TRUSTED_PLATFORM_ASSEMBLIES",
)
_NO_JIT_PROPERTIES = {
    "System.Runtime.CompilerServices.RuntimeFeature.IsDynamicCodeSupported": "false",
    "Switch.System.Reflection.ForceInterpretedInvoke": "true",
}
_EVENT_SOURCE_SWITCH = "System.Diagnostics.Tracing.EventSource.IsSupported"
_EVENT_LISTENER = "System.Diagnostics.Tracing", "EventListener"
_INVARIANT_PROPERTIES = {"System.Globalization.Invariant": "true"}


class OutputKind(StrEnum):
    EXE = "exe"
    SHARED = "shared"
    STATIC = "static"
    OBJECT = "object"
    WHEEL = "wheel"


class Recording(NamedTuple):
    """The symbols that profile runs under the JIT used."""

    query_results: tuple[str, ...] = ()
    executed: frozenset[str] = frozenset()
    hot: frozenset[str] = frozenset()


@dataclass(frozen=True)
class BuildOptions:
    name: str
    """The output's file name, without its directory."""
    kind: OutputKind = OutputKind.EXE
    cpu: str = PORTABLE
    keep: tuple[str, ...] = ()
    recording: Recording = field(default_factory=Recording)


def apply_build_switches(application: Application, *, invariant_globalization: bool) -> Application:
    added = _NO_JIT_PROPERTIES | (_INVARIANT_PROPERTIES if invariant_globalization else {})
    # Event sources add much code and reflection to a binary, where only its own listeners can receive their events.
    defaults = {_EVENT_SOURCE_SWITCH: "true" if _references_event_listener(application) else "false"}
    properties = defaults | application.properties | added
    return replace(application, properties=properties, instruction_set_restrictions=frozenset())


def _references_event_listener(application: Application) -> bool:
    for name in application.assemblies.keys() - application.framework_assemblies:
        with suppress(Error):  # A file that is not an assembly references nothing.
            references = AssemblyFile.open(application.assemblies[name]).tables[schema.TypeRefRow]
            if any((row.namespace, row.name) == _EVENT_LISTENER for row in references):
                return True
    return False


def get_portable_properties(application: Application) -> dict[str, str]:
    """Return the runtime properties of `application`, without the paths of the build machine.

    The first property is the base directory, which is set at startup.
    """
    others = {name: value for name, value in application.properties.items() if name not in _HOST_PROPERTIES}
    return {_HOST_PROPERTIES[0]: "", **others}
