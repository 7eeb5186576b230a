"""Optimised code reads shared memory once, and tears no field.

Races are rare, so these tests inspect the machine code.
"""

import re

import pytest

from support.harness import TESTS, run_domicile

VECTOR_BYTES = {"xmm": 16, "ymm": 32, "zmm": 64}
SCALAR_BYTES = {"q": 8, "sd": 8, "l": 4, "d": 4, "ss": 4}


@pytest.fixture(scope="module")
def listings(toolchain):
    result = run_domicile("run", "--dump", "Program::Kernel", toolchain.compile(TESTS / "compiler/DataRaces.cs"))
    assert result.status == 0, result.stderr
    sections = re.split(r"^; ===== Program::Kernel", result.stderr, flags=re.MULTILINE)[1:]
    return {section.split()[0]: section for section in sections}


def get_accessed_ranges(listing):
    """Return the byte range of each `mov` in the machine code `listing` whose base is `rdi`, the first argument."""
    assembly = listing[listing.index("\nf0:") :]
    ranges = []
    for suffix, operands in re.findall(r"^\tv?mov(\w+)\t(.*\(%rdi\).*)$", assembly, flags=re.MULTILINE):
        offset = int(re.search(r"(\d*)\(%rdi\)", operands)[1] or 0)
        size = SCALAR_BYTES.get(suffix) or VECTOR_BYTES[re.search(r"[xyz]mm", operands)[0]]
        ranges.append(range(offset, offset + size))
    return ranges


@pytest.mark.parametrize(
    ("kernel", "size"),
    [("MediumStruct", 64), ("LargeStruct", 128), ("BlockCopy", 64), ("Vector", 16), ("PackedFloats", 16)],
)
def test_each_byte_of_a_snapshot_is_read_once(listings, kernel, size):
    offsets = [offset for accessed in get_accessed_ranges(listings[kernel]) for offset in accessed]
    assert sorted(offsets) == list(range(size))


@pytest.mark.parametrize("kernel", ["ReadChanged", "WriteChanged", "WriteLargeChanged", "ClearAndSet"])
def test_struct_access_does_not_tear_long_fields(listings, kernel):
    boundaries = {end for accessed in get_accessed_ranges(listings[kernel]) for end in (accessed.start, accessed.stop)}
    assert max(boundaries) >= 56
    assert {boundary for boundary in boundaries if boundary % 8} <= {4}  # The first two fields are `int`.


@pytest.mark.parametrize("kernel", ["ReadHalves", "WriteHalves"])
def test_long_is_accessed_by_one_instruction(listings, kernel):
    assert get_accessed_ranges(listings[kernel]) == [range(8)]


def test_loop_is_not_unswitched_on_second_read(listings):
    assert "llvm.loop.unswitch.partial.disable" not in listings["Unswitching"]  # LLVM's marker of an unswitched loop.


def test_atomic_copy_loop_is_not_replaced_by_memcpy(listings):
    assert "memcpy.element" not in listings["CopyPointers"]
