"""Command-line tests of `verify`, `run --deny unsafe`, `run APP.il` and `dasm --native`."""

import json
import shutil

import pytest

from support.harness import assert_error_exit, run_domicile

CART = """namespace Shop;
public class Cart
{
    public unsafe int Add(int count)
    {
        return *&count;
    }
}
"""
# Each call prints its result, or its exception. `Pun` is small enough to be inlined.
TRUST = """
.assembly extern System.Runtime {}
.assembly extern System.Console {}
.assembly App {}
.class explicit sealed Both extends [System.Runtime]System.ValueType
{
  .field [0] public string text
  .field [0] public object any
}
.method static string Fine() { ldstr "fine" ret }
.method static string Pun(object) { ldarg.0 ret }
.method static string Inlines() { ldstr "punned" call string Pun(object) ret }
.method static string Invalid() { pop ldnull ret }
.method static string Api()
{
  ldstr "cast" call !!0 [System.Runtime]System.Runtime.CompilerServices.Unsafe::As<string>(object) ret
}
.method static string Overlaps()
{
  .locals init (valuetype Both)
  ldloca 0 ldstr "both" stfld object Both::any ldloc.0 ldfld string Both::text ret
}
#define SHOW "call void [System.Console]System.Console::WriteLine(object)"
.method static void Main()
{
  .entrypoint
  CALLS
  ret
}
""".replace(
    "CALLS",
    "\n".join(
        f".try {{ call string {name}() SHOW leave After{name} }} catch [System.Runtime]System.Exception {{ "
        f"dup callvirt instance class [System.Runtime]System.Type object::GetType() SHOW "
        f"callvirt instance string [System.Runtime]System.Exception::get_Message() SHOW leave After{name} }} "
        f"After{name}:"
        for name in ("Fine", "Inlines", "Invalid", "Api", "Overlaps")
    ),
)
INVALID = ["System.InvalidProgramException", "<Module>::Invalid IL_0000: the stack is empty"]
REFUSED = "System.Security.VerificationException"


@pytest.fixture(scope="module")
def cart(toolchain):
    return toolchain.compile_library(CART, name="Cart")


def test_diagnostic_has_method_offset_and_line(cart):
    result, method = run_domicile("verify", cart), "Shop.Cart::Add(int32)"
    assert result.status == 1
    assert result.stdout.splitlines() == [
        f"{method} IL_0002 (Cart.cs:6): converting int32& to a number cannot be verified [unverifiable: pointer]",
        f"{method} IL_0003 (Cart.cs:6): expected int32&, found native int [unverifiable: pointer]",
    ]
    assert result.stderr == f"{cart}: 2 unverifiable\n"


def test_json_output_has_diagnostic_fields(cart):
    last = json.loads(run_domicile("verify", "--json", cart).stdout)[-1]
    assert last.pop("file").endswith("Cart.cs")
    assert last == {
        "verdict": "unverifiable",
        "rule": "pointer",
        "type": "Shop.Cart",
        "method": "Shop.Cart::Add(int32)",
        "token": 0x06000001,
        "offset": 3,
        "line": 6,
        "message": "expected int32&, found native int",
        "expected": "int32&",
        "found": "native int",
    }


def test_references_resolve_from_directory_or_option(toolchain, cart, tmp_path):
    user = toolchain.compile_library("class User { object Make() => new Shop.Cart(); }", name="User", references=[cart])
    copy = shutil.copy(user, tmp_path)
    alone = run_domicile("verify", copy)
    assert alone.status == 1
    assert "there is no Cart.dll" in alone.stdout
    assert "[unresolved: load]" in alone.stdout
    assert run_domicile("verify", copy, "-r", cart).status == 0
    shutil.copy(cart, tmp_path)
    beside = run_domicile("verify", "--json", copy)
    assert (beside.status, beside.stdout) == (0, "[]\n")


def test_unsafe_api_is_reported_only_when_untrusted(toolchain):
    library = toolchain.compile_library(
        "class C { string M(object o) => System.Runtime.CompilerServices.Unsafe.As<string>(o); }"
    )
    assert run_domicile("verify", library).status == 0
    assert "[untrusted: unsafe-api]" in run_domicile("verify", "--untrusted", library).stdout


@pytest.mark.parametrize("length", [None, 0, 700])
def test_unreadable_file_exits_with_2(cart, tmp_path, length):
    if length is not None:
        (tmp_path / "Cut.dll").write_bytes(cart.read_bytes()[:length])
    result = run_domicile("verify", tmp_path / "Cut.dll")
    assert (result.status, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ")
    assert "Cut.dll" in result.stderr


def test_cached_code_does_not_bypass_verifier(toolchain, tmp_path, mode):
    source = tmp_path / "App.il"
    source.write_text(TRUST)
    trusted = ["fine", "punned", *INVALID, "cast", "both"]
    denied = [
        "fine",
        *(REFUSED, "<Module>::Pun(object) IL_0001: expected string, found object"),
        *INVALID,
        REFUSED,
        "<Module>::Api() IL_0005: System.Runtime.CompilerServices.Unsafe::As<string>(object) is unsafe or native",
        *(REFUSED, "Both: text and any overlap, and are not both plain data"),
    ]
    assert run_domicile("run", *mode, source).stdout.splitlines() == trusted
    assert run_domicile("run", *mode, "--deny", "unsafe", source).stdout.splitlines() == denied
    assert run_domicile("run", *mode, source, DOMICILE_DENY="unsafe").stdout.splitlines() == denied
    assert run_domicile("run", *mode, source).stdout.splitlines() == trusted


def test_il_source_resolves_and_tracks_adjacent_files(cart, tmp_path):
    shutil.copy(cart, tmp_path)
    source = tmp_path / "App.il"
    source.write_text(
        '.assembly extern Cart {} .assembly App {}\n#include "count.inc"\n.method static int32 Main() { .entrypoint '
        "newobj instance void [Cart]Shop.Cart::.ctor() ldc.i4 COUNT "
        "call instance int32 [Cart]Shop.Cart::Add(int32) ret }"
    )
    for count in (3, 3, 4):
        (tmp_path / "count.inc").write_text(f'#define COUNT "{count}"')
        assert run_domicile("run", source).status == count
    assert sorted(path.name for path in tmp_path.iterdir()) == ["App.il", "Cart.dll", "count.inc"]
    source.write_text(".method static void Main() { frobnicate }")
    assert_error_exit(run_domicile("run", source), "App.il:1:30")


def test_native_disassembly_is_appended_as_comments(cart):
    plain, native = (
        run_domicile("dasm", cart, "--method", "Add", *more).stdout.splitlines() for more in ([], ["--native"])
    )
    added = [line for line in native if line not in plain]
    assert all(line.startswith("  // ") for line in added)
    assert any("retq" in line for line in added)
