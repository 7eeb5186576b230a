from domicile.linker.image import REGION_BYTES
from domicile.shim import ffi


def test_region_never_crosses_4_gib_boundary():
    bases = [ffi.reserve_memory(REGION_BYTES, 0) for _ in range(16)]
    for base in bases:
        ffi.view_memory(base, REGION_BYTES)[-1] = 1
        ffi.release_memory(base, REGION_BYTES)
    assert [base for base in bases if base % (1 << 32) + REGION_BYTES > 1 << 32] == []
