"""The manual's examples. A page's code blocks run in order, in one namespace, in a directory with their input files."""

import json
import os
import re
import shutil
import sys

import pytest

from support.harness import TESTS, run_process

ROOT = TESTS.parent
EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
QUOTING_PAGE = ROOT / "docs/internals/native-python.md"
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```")


def extract_steps(page):
    """Yield the Python blocks and `domicile` commands of `page`.

    Stop at the first AOT build unless DOMICILE_TEST_ALL is set.
    """
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            yield "python", "\n" * text.count("\n", 0, block.start(2)) + block[2]
        for command in re.findall(r"(?m)^domicile .*", block[2]) if block[1] == "sh" else ():
            if command.startswith("domicile build") and not os.environ.get("DOMICILE_TEST_ALL"):
                return
            yield "sh", command


@pytest.fixture
def directory(toolchain, tmp_path):
    contract = toolchain.compile_library(EXAMPLES / "rules/Contract.cs")
    built = [
        contract,
        toolchain.compile(EXAMPLES / "manual/App.cs"),
        toolchain.compile_library(EXAMPLES / "manual/Pricing.cs"),
        toolchain.compile_library(EXAMPLES / "manual/Counter.cs"),
        toolchain.compile_library(EXAMPLES / "host/Race.cs"),
    ]
    for assembly in built:
        shutil.copytree(assembly.parent, tmp_path, dirs_exist_ok=True)
    shutil.copytree(
        toolchain.compile_library(EXAMPLES / "rules/Rules.cs", references=[contract]).parent, tmp_path / "plugins"
    )
    shutil.copytree(EXAMPLES / "manual", tmp_path, dirs_exist_ok=True)
    (tmp_path / "out").mkdir()
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != QUOTING_PAGE and any(extract_steps(page))], ids=lambda page: page.stem
)
def test_page_examples_run(page, directory):
    shown = [block[2] for block in BLOCK.finditer(page.read_text(encoding="utf-8"))]
    for text in shown:
        if named := re.match(r"// (\S+\.il)\n", text):
            (directory / named[1]).write_text(text)
    result = run_process(
        sys.executable, TESTS / "support/manual_runner.py", page, json.dumps([*extract_steps(page)]), cwd=directory
    )
    assert result.status == 0, result.stderr


def test_native_python_is_quoted_from_the_source():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    for _, text in extract_steps(QUOTING_PAGE):
        for function in re.sub(r"  # .*", "", text).strip().split("\n\n\n"):
            assert function in source


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT)))
def test_link_targets_exist(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], path


def test_referenced_source_files_exist():
    sources = sorted(ROOT.glob("src/**/*.py"))
    existing_paths = "".join(
        f"{source_path}\n" for source_path in [*sources, *TESTS.glob("**/*.py"), *EXAMPLES.glob("**/*.py")]
    )
    for file in [*PAGES, *sources]:
        for path in re.findall(r"`(\w+/[a-z_0-9/]+\.py)`", file.read_text(encoding="utf-8")):
            assert f"/{path}\n" in existing_paths, f"{file}: {path}"


def test_pages_referenced_by_code_exist():
    for directory in ("src", "tests", "examples", "benchmarks"):
        for file in ROOT.glob(f"{directory}/**/*.py"):
            for path in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text(encoding="utf-8")):
                assert (ROOT / path).exists(), f"{file}: {path}"
