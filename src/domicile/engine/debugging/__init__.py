"""Registration of compiled code with debuggers and profilers."""

from collections.abc import Callable

from domicile.engine.driver import Engine
lazy from domicile.engine.debugging.jit_listener import JitListener


def attach_jit_listener(engine: Engine) -> Callable[[], None]:
    """Report the code of `engine` to perf and gdb, if the engine's options enable reporting.

    Return a cleanup function to call before the engine's region is released.
    """
    if not engine.image.lists_all_code:
        return lambda: None
    return JitListener(engine).unregister_all_objects
