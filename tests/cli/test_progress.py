"""The progress line of a build."""

from types import SimpleNamespace

import pytest

from domicile.cli.build_common import show_progress


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    with show_progress() as on_progress:
        on_progress(SimpleNamespace(units=range(200), compiler=SimpleNamespace(compiled_count=7)))
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    if is_terminal:
        assert " to compile" in stderr
        assert stderr.endswith("\x1b[2K")  # The line is erased.
    else:
        assert stderr == ""
