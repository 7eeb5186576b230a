"""Run the output of the IL tools on `dotnet`."""

import shutil

import pytest

from domicile.cli import main
from domicile.ilasm import assemble_file, obfuscate
from domicile.metadata import AssemblyFile, schema
from domicile.metadata.instructions import InvalidProgram, read_instructions
from domicile.metadata.opcodes import Op
from support.harness import TESTS, assert_same_output
from support.round_trip import reassemble_image

IL_PROGRAMS = sorted((TESTS / "il").glob("*.il"))


@pytest.mark.parametrize("source", IL_PROGRAMS, ids=lambda path: path.stem)
def test_assembled_il_program_passes_self_checks(toolchain, tmp_path, source):
    assembly = tmp_path / f"{source.stem}.dll"
    assert main(["asm", str(source), "-o", str(assembly)]) == 0
    outcome = toolchain.run_dotnet(assembly)
    assert outcome.stdout
    assert ([line for line in outcome.stdout.splitlines() if "FAILED" in line], outcome.status) == ([], 0)
    assembly.write_bytes(reassemble_image(AssemblyFile.open(str(assembly))))
    assert_same_output(toolchain.run_dotnet(assembly), outcome)


def test_il_programs_use_every_opcode():
    unused = set(Op)
    for source in IL_PROGRAMS:
        file = AssemblyFile(assemble_file(str(source)).image, source.name)
        for rva in filter(None, file.tables[schema.MethodDefRow].column("rva")):
            try:
                unused -= {op for _, op, _ in read_instructions(file.body(rva).code)}
            except InvalidProgram:
                assert source.stem == "invalid"
    assert not unused


@pytest.mark.parametrize("name", ["core_exceptions", "core_pinvoke", "core_spans", "threads_async"])
@pytest.mark.parametrize(
    "rewrite", [reassemble_image, lambda file: obfuscate(file).image], ids=["reassembled", "obfuscated"]
)
def test_rewritten_program_matches_original(toolchain, on_dotnet, tmp_path, name, rewrite):
    original = toolchain.compile(next((TESTS / "programs").rglob(f"{name}.cs")))
    shutil.copytree(original.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / original.name).write_bytes(rewrite(AssemblyFile.open(str(original))))
    assert_same_output(toolchain.run_dotnet(tmp_path / original.name), on_dotnet(original))


def test_dotnet_reads_generated_pdb(toolchain, tmp_path):
    source = tmp_path / "fails.il"
    source.write_text(".method void Main() {\n.entrypoint\nldnull\nthrow }")
    assert main(["asm", str(source), "--debug"]) == 0
    assert f"in {source}:line 3" in toolchain.run_dotnet(tmp_path / "fails.dll").stderr
