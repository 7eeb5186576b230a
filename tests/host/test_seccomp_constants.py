"""The sandbox's hand-numbered constants equal those of the system's kernel headers."""

import inspect
import re
from pathlib import Path

import pytest

from domicile.host.remote import sandbox

# The macro of each constant that is not in a `name=number` table.
SYSCALL_CONSTANTS = {
    **{f"_{name.upper()}": name for name in ("setpriority", "ioctl", "fcntl", "socket", "socketpair", "prctl")},
    "_CLONE": "clone",
    "_CLONE3": "clone3",
    "_PRLIMIT": "prlimit64",
    "_CREATE_RULESET": "landlock_create_ruleset",
    "_ADD_RULE": "landlock_add_rule",
    "_RESTRICT_SELF": "landlock_restrict_self",
}


def read_macros(header):
    """Return the macros of `header` whose value is one integer literal."""
    paths = [Path(directory, header) for directory in ("/usr/include/x86_64-linux-gnu", "/usr/include")]
    text = next((path for path in paths if path.exists()), paths[-1]).read_text()
    definitions = re.findall(r"^#\s*define\s+(\w+)\s+(0x[0-9a-fA-F]+|[1-9]\d*|0)U?\s", text, re.MULTILINE)
    return {name: int(value, 0) for name, value in definitions}


@pytest.fixture(scope="module")
def syscall_numbers():
    return {name.removeprefix("__NR_"): number for name, number in read_macros("asm/unistd_64.h").items()}


def test_syscall_tables_match_headers(syscall_numbers):
    entries = {name: int(number) for name, number in re.findall(r"(\w+)=(\d+)\b", inspect.getsource(sandbox))}
    tables = [
        sandbox._ALWAYS_DENIED_SYSCALLS,
        sandbox._SIGNAL_SYSCALLS,
        sandbox._SCHEDULING_SYSCALLS,
        *sandbox._SYSCALLS_BY_CATEGORY.values(),
    ]
    assert sorted(entries.values()) == sorted(number for table in tables for number in table)
    if "fchmodat2" not in syscall_numbers:  # Added in Linux 6.6.
        assert entries.pop("fchmodat2") > max(syscall_numbers.values())
    assert entries == {name: syscall_numbers.get(name) for name in entries}


def test_syscall_constants_match_headers(syscall_numbers):
    actual = {name: getattr(sandbox, constant) for constant, name in SYSCALL_CONSTANTS.items()}
    assert actual == {name: syscall_numbers[name] for name in actual}


@pytest.mark.parametrize(
    ("header", "macro", "actual"),
    [
        ("linux/prctl.h", "PR_SET_PDEATHSIG", sandbox._SET_PARENT_DEATH_SIGNAL),
        ("linux/prctl.h", "PR_SET_SECCOMP", sandbox._SET_SECCOMP),
        ("linux/prctl.h", "PR_SET_NO_NEW_PRIVS", sandbox._SET_NO_NEW_PRIVILEGES),
        ("linux/seccomp.h", "SECCOMP_MODE_FILTER", sandbox._FILTER_MODE),
        ("linux/seccomp.h", "SECCOMP_RET_ALLOW", sandbox._ALLOW),
        ("linux/seccomp.h", "SECCOMP_RET_ERRNO", sandbox._FAIL),
        ("linux/seccomp.h", "SECCOMP_RET_KILL_PROCESS", sandbox._KILL),
        ("linux/sched.h", "CLONE_THREAD", sandbox._CLONE_THREAD),
    ],
)
def test_filter_constant_matches_header(header, macro, actual):
    assert actual == read_macros(header)[macro]


def test_namespace_mask_has_each_flag_that_clone_accepts():
    macros = read_macros("linux/sched.h")
    # `CLONE_NEWTIME` overlaps the exit signal of `clone`, so only `clone3` and `unshare` accept it.
    flags = [value for name, value in macros.items() if name.startswith("CLONE_NEW") and name != "CLONE_NEWTIME"]
    assert sum(flags) == sandbox._NEW_NAMESPACES
