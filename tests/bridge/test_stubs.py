import sys

from support.harness import run_domicile, run_process

PROGRAM = """
from Shop import Cart, Echo, Later, Size

async def main() -> None:
    with Cart(owner="Ann") as cart:
        reveal_type(cart.Add(1, Size.Small).Label("to "))
    reveal_type(Echo.Split(8, "a"))
    reveal_type(await Later.Double(1))
    cart.Count = 1
"""


def test_mypy_checks_a_program_against_the_stubs(library, tmp_path):
    assert run_domicile("stubs", str(library), "-o", str(tmp_path / "stubs")).stderr == ""
    assert '"""Adds count items."""' in (tmp_path / "stubs/Shop/__init__.pyi").read_text()
    (tmp_path / "startup.py").write_text(PROGRAM)
    lines = run_process(sys.executable, "-m", "mypy", "startup.py", cwd=tmp_path, MYPYPATH="stubs").stdout.splitlines()
    assert [line.replace("builtins.", "").split(": ", 2)[2] for line in lines[:-1]] == [
        'Revealed type is "str"',
        'Revealed type is "tuple[bool, int, str]"',
        'Revealed type is "int"',
        'Property "Count" defined in "Cart" is read-only  [misc]',
    ]
