import shutil

import pytest

from support.harness import run_domicile


@pytest.fixture(scope="session")
def build(toolchain, tmp_path_factory):
    """A function that compiles an assembly ahead of time, and returns the process result and the output path.

    After the build, the function moves the output directory and deletes the inputs.
    """

    def build_assembly(assembly, name, *options):
        temporary_directory = tmp_path_factory.mktemp("aot")
        inputs = shutil.copytree(assembly.parent, temporary_directory / "in")
        result = run_domicile("build", inputs / assembly.name, "-o", temporary_directory / "made" / name, *options)
        assert result.status == 0, result.stderr
        shutil.rmtree(inputs)
        return result, (temporary_directory / "made").rename(temporary_directory / "moved here") / name

    return build_assembly
