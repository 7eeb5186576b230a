"""Compiles LLVM text to an object file. Domicile's own linker loads the result.

LLVM is imported lazily, so that the framework is selected first and can supply its own C++ library.
"""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

lazy import llvmlite.binding as llvm

from domicile.linker.x86_64 import TRIPLE, get_level_features
from domicile.shim.forking import get_llvm_lock

_TUNING = "+prefer-no-gather,+prefer-no-scatter"  # Both are slower than LLVM's cost model assumes.
_MIN_SLP_FLOAT_OPERATIONS = 4
# The profile has already kept predictable branches as branches. These would turn the other selects back into them.
_OPTIONS = "-x86-cmov-converter=false", "-disable-cgp-select2branch"


class Processor(NamedTuple):
    name: str
    features: str

    @property
    def supported_features(self) -> frozenset[str]:
        """The enabled CPU features, including the features that a level such as `x86-64-v2` implies."""
        declared = self.features.split(",")
        feature_names = [
            "sse",
            "sse2",
            *get_level_features(self.name),
            *[feature[1:] for feature in declared if feature.startswith("+")],
        ]
        return frozenset(feature for feature in feature_names if f"-{feature}" not in declared)

    def disable_features(self, names: Collection[str]) -> Processor:
        """Return a copy of this processor with the features `names` disabled.

        LLVM also disables every feature that implies a disabled feature.
        """
        kept = [feature for feature in self.features.split(",") if feature[1:] not in names]
        return self._replace(features=",".join([*kept, *[f"-{name}" for name in sorted(names)]]))


@cache
def get_host_processor() -> Processor:
    return Processor(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@cache
def _get_target_machine(processor: Processor, level: int) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    for option in _OPTIONS:
        llvm.set_option("", option)
    target = llvm.Target.from_triple(TRIPLE)
    features = ",".join(filter(None, [processor.features, _TUNING]))
    return target.create_target_machine(processor.name, features, level, reloc="pic", codemodel="small")


def _run_llvm_passes(
    module: llvm.ModuleRef, machine: llvm.TargetMachine, optimizes_size: bool, *, uses_slp: bool
) -> None:
    """Run LLVM's optimisation passes on `module`, for the target `machine`.

    `optimizes_size` selects only the cheap passes that shrink code, and `uses_slp` enables SLP vectorisation. A pass
    builder slows down with each use, and a pipeline aborts on its second run, so both are created per call.
    """
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.slp_vectorization = uses_slp
    builder = llvm.create_pass_builder(machine, tuning)
    passes = llvm.create_new_module_pass_manager() if optimizes_size else builder.getModulePassManager()
    if optimizes_size:
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)  # `close` would leak it.
    passes.detach()
    builder.close()


def compile_to_object(
    text: str, processor: Processor, *, optimizes: bool, optimizes_size: bool = False, listings: list[str] | None = None
) -> bytes:
    """Compile the LLVM `text` for `processor`, and return the object file.

    `optimizes` runs the full pass pipeline, and `optimizes_size` only the cheap passes that shrink code. `listings`
    receives the optimised IR and the assembly.
    """
    with get_llvm_lock():  # A fork during compilation would leave llvmlite's own lock held in the child.
        machine = _get_target_machine(processor, 1 if optimizes_size else 2 if optimizes else 0)
        header = f'target datalayout = "{machine.target_data}"\ntarget triple = "{TRIPLE}"\n'
        # The global context would never free its constants and types.
        with llvm.create_context() as context, llvm.parse_assembly(header + text, context) as module:
            module.verify()
            if optimizes or optimizes_size:
                # SLP vectorisation of a few integers costs more in moves than it saves.
                uses_slp = text.count(" = fadd ") + text.count(" = fmul ") >= _MIN_SLP_FLOAT_OPERATIONS
                _run_llvm_passes(module, machine, optimizes_size, uses_slp=uses_slp)
            if listings is not None:
                with module.clone() as copy:
                    listings += [str(module), machine.emit_assembly(copy)]
            content: bytes = machine.emit_object(module)
            return content
