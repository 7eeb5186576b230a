"""File-based apps. The compiled output runs on `dotnet`, so that these tests do not depend on Domicile's runtime."""

import os
from pathlib import Path

import pytest

from domicile.shim.application import resolve_application
from domicile.shim.file_based_apps import store_built_files
from domicile.shim.sdk import CompilationFailed

pytestmark = pytest.mark.usefixtures("toolchain")

SCRIPT = """\ufeff#:property CheckForOverflowUnderflow=true
// A comment.
#:property PublishAot=false
using System.Text.RegularExpressions;

Console.WriteLine(Enumerable.Range(1, 4).Sum());
Console.WriteLine(Patterns.Digits().Match("abc123").Value);
Console.WriteLine(AppContext.GetData("EntryPointFilePath"));
Console.WriteLine(@"
#:package NotADirective".Trim());
try { Console.WriteLine(args.Length + 1 + int.MaxValue); } catch (OverflowException) { Console.WriteLine("checked"); }
#if DEBUG && NET8_0_OR_GREATER
Console.WriteLine("symbols");
#endif

partial class Patterns
{
    [GeneratedRegex("[0-9]+")]
    public static partial Regex Digits();
}
"""


def test_file_based_app_has_dotnet_run_defaults(toolchain, tmp_path):
    (directory := tmp_path / "C#, odd; folder").mkdir()
    (script := directory / "-my, caf\u00e9.cs").write_text(SCRIPT, encoding="utf-8", newline="\r\n")
    result = toolchain.run_dotnet(resolve_application(str(script)).entry, LANG="C.UTF-8")
    assert result.stdout.splitlines() == ["10", "123", str(script), "#:package NotADirective", "checked", "symbols"]
    assert os.listdir(directory) == [script.name]


def test_source_is_recompiled_only_when_changed(toolchain, tmp_path):
    (script := tmp_path / "code.cs").write_text("#!/usr/bin/env -S domicile run\nreturn 3;")
    first = resolve_application(str(script)).entry
    stamp = os.stat(first).st_mtime_ns
    script.touch()
    assert os.stat(resolve_application(str(script)).entry).st_mtime_ns == stamp
    script.write_text("return 4;")
    assert toolchain.run_dotnet(resolve_application(str(script)).entry).status == 4


@pytest.mark.parametrize("directive", ["#:package Humanizer@2.14.1", "#:sdk Microsoft.NET.Sdk.Web", "#:property A=b"])
def test_msbuild_directive_is_rejected(tmp_path, directive):
    (script := tmp_path / "code.cs").write_text(f"/* first */\n{directive}\nreturn 0;")
    with pytest.raises(CompilationFailed, match=f"code.cs:2: `{directive}` needs MSBuild"):
        resolve_application(str(script))


def test_corrupt_build_output_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("DOMICILE_CACHE", str(tmp_path))
    built = Path(store_built_files("a.il", {"a.dll": b"whole"}), "a.dll")
    for damage in (lambda: built.write_bytes(b"hole"), built.unlink):
        damage()
        assert store_built_files("a.il", {"a.dll": b"whole"}) == str(built.parent)
        assert built.read_bytes() == b"whole"
