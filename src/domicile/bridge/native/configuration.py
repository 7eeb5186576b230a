"""Entry points that apply settings to a running domain."""

from typing import cast

from domicile.bridge.native.argument_slots import ArgumentSlot
from domicile.corelib import startup
from domicile.native.context import Program
from domicile.native.declarations import native
from domicile.native.primitives import Inline, Ptr


@native
def update_program(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    startup.update_program(cast(Program, slots[1].value))


@native
def run_startup_hooks(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    startup.run_startup_hooks()
