"""The first rounds of `make fuzz`, and tests of its failure detection."""

import os
import re
import sys

import pytest

from support.harness import TESTS, run_process

FAILING_ACTIONS = """
import os, signal
from fuzzing.supervision import run_supervised_action
for action in (lambda: 0, lambda: [][0], lambda: os.kill(os.getpid(), signal.SIGSEGV), lambda: sum(range(1 << 60))):
    print(run_supervised_action(action, ".", 1).fault)
"""


def run_python(*arguments):
    return run_process(
        sys.executable, *arguments, PYTHONPATH=os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")])
    )


@pytest.mark.usefixtures("toolchain")
@pytest.mark.parametrize(
    ("campaigns", "rounds"),
    [
        (["assembly-dasm", "assembly-obfuscate", "assembly-verify", "pdb-dasm", "text-asm", "response-dasm"], 20),
        (["assembly-run", "assembly-load", "assembly-stubs", "deps-run", "config-run"], 4),
    ],
    ids=["tools", "runtime"],
)
def test_mutated_input_succeeds_or_reports_error(campaigns, rounds):
    result = run_python("-m", "fuzzing", *campaigns, "--rounds", str(rounds))
    assert result.status == 0, result.stdout + result.stderr
    rejections = re.findall(rf"{rounds} rounds, (\d+) refused, 0 wrong", result.stdout)
    assert len(rejections) == len(campaigns)
    assert 0 < sum(map(int, rejections)) < rounds * len(campaigns)


def test_supervisor_classifies_each_failure_kind():
    faults = run_python("-c", FAILING_ACTIONS).stdout.splitlines()
    assert faults == ["None", "a traceback", "a crash with SIGSEGV", "too much time"]
