import sys
from pathlib import Path

import pytest

from domicile.cli import COMMANDS, main
from domicile.shim.directories import ensure_cache_directory
from support.harness import run_domicile, run_process
from support.installations import CORE, install_framework, write_file


def test_help_lists_every_command():
    result = run_domicile("--help")
    assert result.status == 0
    assert all(summary in result.stdout for summary in COMMANDS.values())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    result = run_domicile(command, "--help")
    assert result.status == 0
    assert result.stdout.startswith(f"usage: domicile {command}")


@pytest.mark.parametrize("arguments", [[], ["jog"], ["run"], ["cache", "burn"]])
def test_invalid_command_line_exits_with_2(arguments, capsys):
    assert main(arguments) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.startswith("error: ")
    assert "usage: domicile" in output.err


def test_run_command_imports_no_slow_modules():
    code = "import sys, domicile.cli.run, domicile.shim.application; print(*sys.modules)"
    imported = set(run_process(sys.executable, "-c", code).stdout.split())
    assert "domicile.cli.run" in imported
    assert not imported & {"argparse", "platformdirs", "rattler", "rich", "domicile.cli.cache"}


def test_frameworks_marks_selected_version(empty_root, capsys):
    directories = [install_framework(empty_root, version) for version in ("8.0.1", "10.0.2", "11.0.0")]
    assert main(["frameworks"]) == 0
    lines = [f"{mark} {CORE} {directory.name}  {directory}" for mark, directory in zip(" * ", directories, strict=True)]
    assert capsys.readouterr().out.splitlines() == lines


@pytest.mark.usefixtures("empty_root")
def test_frameworks_reports_missing_installation(capsys):
    assert main(["frameworks"]) == 0
    assert "No .NET 10 is installed" in capsys.readouterr().out
    assert main(["frameworks", "install"]) == 1
    assert capsys.readouterr().err.startswith("error: cannot find the .NET runtime")


def test_cache_clear_preserves_unrelated_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DOMICILE_CACHE", str(tmp_path))
    user_file = write_file(tmp_path / "thesis.txt")
    directory = Path(ensure_cache_directory())
    write_file(directory / "units/one", "x" * 2000)
    (directory / "link").symlink_to(tmp_path)
    assert main(["cache"]) == 0
    assert f"kB in {directory}" in capsys.readouterr().out
    assert main([f"@{write_file(tmp_path / 'clear.rsp', 'cache clear')}"]) == 0
    assert list(directory.iterdir()) == []
    assert user_file.exists()
