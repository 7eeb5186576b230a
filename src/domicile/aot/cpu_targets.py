"""The CPU targets of a build, and the features that a binary checks at startup."""

from domicile.aot.runtime.initializer import CpuFeature
from domicile.compiler.backend import Processor, get_host_processor
from domicile.linker import x86_64
from domicile.linker.data import Record

NATIVE = "native"
PORTABLE = "x86-64-v2"  # The minimum that .NET 10 itself requires.
CHOICES = (*x86_64.FEATURES_BY_LEVEL, NATIVE)


def get_target_processor(name: str) -> Processor:
    if name == NATIVE:
        return get_host_processor()
    return Processor(name, ",".join([f"+{feature}" for feature in x86_64.get_level_features(name)]))


def get_required_features(processor: Processor) -> list[Record]:
    enabled = processor.features.split(",")
    return [
        Record(CpuFeature, leaf=leaf, register=register, bit=bit, name=name.encode())
        for (leaf, register), bits in x86_64.CPUID_FEATURE_BITS.items()
        for name, bit in bits.items()
        if f"+{name}" in enabled
    ]
