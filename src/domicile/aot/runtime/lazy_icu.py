"""Intercepts the binding of the framework's native functions, to load ICU only when the program first calls it.

Loading ICU takes longer than the rest of startup.
"""

from domicile.aot.runtime.substitution_registry import substitute_function
from domicile.native.declarations import bootstrap, c_function, declare_state
from domicile.native.primitives import I32, Inline, Struct, call_c, external
from domicile.runtime.domain import report_fatal_error
from domicile.runtime.libc import Mutex, pthread_mutex_lock, pthread_mutex_unlock, strcmp, strlen
from domicile.runtime.libraries import dlsym

_GLOBALIZATION_PREFIX = b"GlobalizationNative_"
_LOW_32_BITS = 0xFFFF_FFFF
_ICU_MISSING_MESSAGE = (
    b"This program needs ICU, which is not installed. Install libicu, set DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1, "
    b"or build the program with --invariant-globalization."
)


class IcuState(Struct):
    is_load_pending: bool
    lock: Inline[Mutex]


class TerminalState(Struct):
    set_handler: int  # The function that sets the terminal invalidation handler, once `Console` has bound it.


icu = declare_state(IcuState)
terminal = declare_state(TerminalState)


@c_function
def strncmp(left: bytes, right: bytes, count: int) -> I32:
    external()


@substitute_function("System.Globalization.GlobalizationMode::LoadICU")
def defer_icu_load() -> I32:
    icu.is_load_pending = True
    return True


@substitute_function(dlsym)
@bootstrap
def bind_native_symbol(library: int, name: bytes) -> int:
    if not strncmp(name, _GLOBALIZATION_PREFIX, strlen(_GLOBALIZATION_PREFIX)):
        pthread_mutex_lock(icu.lock)
        if icu.is_load_pending and not call_c(dlsym(library, b"GlobalizationNative_LoadICU")) & _LOW_32_BITS:
            report_fatal_error(_ICU_MISSING_MESSAGE)
        icu.is_load_pending = False
        pthread_mutex_unlock(icu.lock)
    if not strcmp(name, b"SystemNative_SetTerminalInvalidationHandler"):
        terminal.set_handler = dlsym(library, name)
    return dlsym(library, name)
