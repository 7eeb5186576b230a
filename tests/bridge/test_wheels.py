import sys
import zipfile

import pytest

from domicile.aot.wheels.packaging import make_imports_relative
from support.harness import run_domicile, run_process

PROGRAM = """
import array, asyncio, atexit, decimal, importlib.util, os, sys
atexit.register(lambda: Till.OnExit(lambda: print("ProcessExit")))
sys.path.append(sys.argv[1])
import shop, twin
from shop import Cart, Later, Numbers, OutOfStock, Till

cart = Cart(owner="Ann").Add(1, price=decimal.Decimal("2.50"))
print(importlib.util.find_spec("domicile"), cart.Note, twin.Cart.Opened)
Numbers.Scale(values := array.array("d", [1, 2]), 2)
print(*values, Till.Apply(lambda x: twin.Till.Apply(abs, x), -4), next(iter(Till.Counting(list))))

async def main():
    filled = await Later.FillSoon(content := bytearray(1)) + content[0]
    return await Later.Double(2), [each async for each in Later.Count(2)], filled

if not os.fork():
    atexit._clear()  # As `multiprocessing` does.
    os._exit(Cart().Add(7).Count)
print(os.waitstatus_to_exitcode(os.wait()[1]), *asyncio.run(main()))
try:
    Till.Fail()
except OutOfStock as error:
    print(error, isinstance(error.__cause__, shop.type("System.InvalidOperationException")))
try:
    (2 * shop.Money(1)).Cents = 2
except TypeError as error:
    print(str(error).splitlines()[0])
try:
    (again := lambda depth: Till.Apply(again, depth))(0)
except RecursionError:
    print("too deep")
try:
    class Pricer(shop.IPricer): ...
except shop.Error as error:
    print(error)
"""


def test_two_wheels_share_process_without_dotnet_or_domicile(library, tmp_path):
    for lazy_imports, options in (("all", []), ("normal", ["--module", "twin"])):
        arguments = ["build", str(library), "--kind", "wheel", "-o", str(tmp_path), *options]
        result = run_domicile(*arguments, PYTHON_LAZY_IMPORTS=lazy_imports)
        assert result.status == 0, result.stderr
    for name in ("shop", "twin"):
        with zipfile.ZipFile(tmp_path / f"{name}-0.0.0-cp315-abi3-linux_x86_64.whl") as wheel:
            wheel.extractall(tmp_path / "site")
    assert "import Cart as Cart" in (tmp_path / "site/shop/__init__.pyi").read_text()
    assert "Requires-Python: >=3.15\n" in (tmp_path / "site/shop-0.0.0.dist-info/METADATA").read_text()
    arguments = ["-I", "-S", "-c", PROGRAM, str(tmp_path / "site")]
    result = run_process(sys.executable, *arguments, DOTNET_ROOT="/absent")
    assert run_process(sys.executable, "-X", "lazy_imports=all", *arguments, DOTNET_ROOT="/absent") == result
    assert result.stdout.splitlines() == [
        "None Large 2.50 0",
        "2.0 4.0 4 0",
        "7 4 [0, 1] 14",
        "no tea True",
        "setting Money.Cents would only change a copy of the struct",
        "too deep",
        "shop was compiled ahead of time, so Python cannot define the .NET class __main__.Pricer",
        "ProcessExit",
    ], result.stderr


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from domicile.errors import Error", "from ..errors import Error"),
        ("lazy from domicile.bridge import tasks", "lazy from ..bridge import tasks"),
        ("from domicile import errors", "from .. import errors"),
        ("from domiciles import errors", "from domiciles import errors"),
        ("text = 'from domicile import clr'", "text = 'from domicile import clr'"),
    ],
)
def test_imports_of_the_bundled_runtime_become_relative(source, expected):
    assert make_imports_relative(source, level=2) == f"{expected}\n"


def test_import_without_relative_form_raises_value_error():
    with pytest.raises(ValueError, match="no relative form"):
        make_imports_relative("import domicile.errors", level=2)


def test_invalid_module_name_is_rejected(library, tmp_path):
    result = run_domicile("build", str(library), "--kind", "wheel", "-o", str(tmp_path), "--module", "a-b")
    assert "Python cannot import 'a-b'" in result.stderr
    assert not list(tmp_path.iterdir())
