import pytest

from domicile.cli.arguments import ArgumentReader, UsageError
from domicile.cli.launch import LaunchRequest, parse_launch_request
from domicile.shim.run_options import RunOptions


def parse_run_arguments(*arguments):
    return parse_launch_request("run", ArgumentReader(arguments))


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_all_options_are_parsed():
    arguments = ["--tier", "1", "--dump", "Program::*", "--log", "--perf-map", "--gdb", "--optimize-only=0:65535"]
    switches = RunOptions(tier=1, dump="Program::*", log=True, perf_map=True, gdb=True, optimize_only=(0, 65535))
    assert parse_run_arguments(*arguments, "App.dll") == LaunchRequest("App.dll", [], switches)


def test_arguments_after_application_are_passed_verbatim():
    arguments = ["--", "--tier", "0", "@absent.rsp", "-h", ""]
    assert parse_run_arguments("App.dll", *arguments) == LaunchRequest("App.dll", arguments, RunOptions())


@pytest.mark.parametrize("name", ["-odd.dll", "@odd.dll"])
def test_double_dash_terminates_options(name):
    assert parse_run_arguments("--log", "--", name, "x") == LaunchRequest(name, ["x"], RunOptions(log=True))


def test_environment_variables_set_option_defaults(monkeypatch):
    for name, value in {"TIER": "1", "PERF_MAP": "1", "LOG": "0", "DUMP": "", "OPTIMIZE_ONLY": "3:4"}.items():
        monkeypatch.setenv(f"DOMICILE_{name}", value)
    assert parse_run_arguments("App.dll").run_options == RunOptions(tier=1, perf_map=True, optimize_only=(3, 4))
    assert parse_run_arguments("--tier", "0", "App.dll").run_options.tier == 0
    monkeypatch.setenv("DOMICILE_GDB", "please")
    with pytest.raises(UsageError, match="DOMICILE_GDB takes 0 or 1, not 'please'"):
        parse_run_arguments("App.dll")


def test_nested_response_files_are_expanded(tmp_path):
    (tmp_path / "outer.rsp").write_bytes(b"\xef\xbb\xbf# It's a comment.\r\n@inner.rsp\r\n'C#/My App.dll' @kept\r\n")
    (tmp_path / "inner.rsp").write_text("--tier\n0")
    assert parse_run_arguments("@outer.rsp", "last") == LaunchRequest(
        "C#/My App.dll", ["@kept", "last"], RunOptions(tier=0)
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_response_file_encoding_is_detected(tmp_path, encoding):
    (tmp_path / "it.rsp").write_bytes("# Comment\r\nApp.dll é😀\r\n".encode(encoding))
    assert parse_run_arguments("@it.rsp") == LaunchRequest("App.dll", ["é😀"], RunOptions())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (r"C:\data\new.csv --out=..\bin\ C:\ next", [r"C:\data\new.csv", "--out=..\\bin\\", "C:\\", "next"]),
        (r'\\server\share "\\server\my share"', [r"\\server\share", r"\\server\my share"]),
        (r'"C:\My Data\" /out:"D:\My Data\" "C:\"', ["C:\\My Data\\", "/out:D:\\My Data\\", "C:\\"]),
        (r"C:\O'Brien\a C:\O'Brien\b", [r"C:\O'Brien\a", r"C:\O'Brien\b"]),
        ("bin\\\r\nobj\\", ["bin\\", "obj\\"]),
        (r"""My\ App "say \"hi\"" C:\\data it\'s""", ["My App", 'say "hi"', r"C:\data", "it's"]),
        (r"""'a\b c' --pattern='\d "' "" C#""", [r"a\b c", r'--pattern=\d "', "", "C#"]),
    ],
)
def test_response_file_preserves_windows_path_backslashes(tmp_path, line, expected):
    (tmp_path / "it.rsp").write_text(f"App.dll {line}")
    assert parse_run_arguments("@it.rsp") == LaunchRequest("App.dll", expected, RunOptions())


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"@it.rsp", "include itself"),
        (b'"open', "closing quotation"),
        (b'C:\\data"open', "closing quotation"),
        (b"caf\xe9.dll", "not UTF-8"),
        (b"App.dll\0", "not UTF-8"),
    ],
)
def test_invalid_response_file_raises_usage_error(tmp_path, content, problem):
    (tmp_path / "it.rsp").write_bytes(content)
    with pytest.raises(UsageError, match=problem):
        parse_run_arguments("@it.rsp")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([], "missing argument APP"),
        (["--log"], "missing argument APP"),
        (["--tier"], "expected one argument"),
        (["--tier", "2", "App.dll"], "--tier takes 0 or 1"),
        (["--optimize-only", "9:3", "App.dll"], "LOW:HIGH"),
        (["--optimize-only", "0:65536", "App.dll"], "LOW:HIGH"),
        (["--fast", "App.dll"], "unrecognized arguments: --fast"),
        (["@absent.rsp"], "cannot read the response file absent.rsp"),
    ],
)
def test_invalid_options_raise_usage_error(arguments, problem):
    with pytest.raises(UsageError, match=problem):
        parse_run_arguments(*arguments)
