"""Install the last commit and run a smoke test: `python tests/support/install_check.py PYTHON...`

Each interpreter installs it from a wheel and from a git URL, in new virtual environments outside the checkout, with an
empty home directory. Under root, the commands run as `nobody`, who must be able to execute those interpreters. Network
access is required to download packages and .NET.
"""

import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
NETWORK_SETTINGS = ("PIP_", "SSL_", "REQUESTS_CA_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
HELLO = """
.method static void Main()
{
  .entrypoint
  ldstr "Hello"
  call void [System.Console]System.Console::WriteLine(string)
  ret
}
"""
CALL = """
import domicile

with domicile.Domain() as domain:
    print(domain.type("System.Text.StringBuilder")("Hello").Append(", .NET").ToString())
"""


class User:
    def __init__(self, home_directory):
        self.home_directory, self._identity = home_directory, {}
        self._variables = {
            name: value for name, value in os.environ.items() if name.upper().startswith(NETWORK_SETTINGS)
        }
        self._variables |= {"HOME": str(home_directory), "PATH": os.defpath, "LANG": "C.UTF-8"}
        if not os.geteuid():
            nobody = pwd.getpwnam("nobody")
            self._identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (home_directory, *home_directory.rglob("*")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid, follow_symlinks=False)

    def run_command(self, *command, status=0, **variables):
        """Run `command`, assert that it exits with `status`, and return its combined stdout and stderr.

        `variables` are added to its environment.
        """
        print("$", *[f"{name}={value}" for name, value in variables.items()], *command, flush=True)
        result = subprocess.run(
            command,
            cwd=self.home_directory,
            env=self._variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **self._identity,
        )
        assert result.returncode == status, result.stdout
        return result.stdout

    def assert_error(self, phrases, *command, **variables):
        output = self.run_command(*command, status=1, **variables)
        print(output, end="")
        assert all(phrase in output for phrase in ("error: ", "help: ", *phrases))
        assert "Traceback" not in output


def copy_last_commit(clone):
    """Copy HEAD into a new repository at `clone`. Git 2.39 recurses infinitely when pip clones a shallow repository."""
    archive = subprocess.run(["git", "archive", "HEAD"], cwd=CHECKOUT, capture_output=True, check=True).stdout
    clone.mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=clone, check=True)
    for arguments in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "--message=Copy"]):
        subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=", *arguments], cwd=clone, check=True)


def check_wheel(wheel, clone):
    sources = {str(path.relative_to(clone / "src")) for path in (clone / "src/domicile").rglob("*") if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        assert not sources - set(archive.namelist())


def check_error_messages(user, domicile):
    user.assert_error(["x86-64", "i686"], "setarch", "i686", domicile, "run", "hello.il")
    if "No .NET 10 is installed" not in user.run_command(domicile, "frameworks"):
        print("Skipped the offline checks: .NET is installed system-wide.")
        return
    user.assert_error(["DOTNET_ROOT"], domicile, "run", "hello.il", DOMICILE_OFFLINE="1")
    with socket.socket() as unlistening_socket:  # A proxy address that refuses connections.
        unlistening_socket.bind(("127.0.0.1", 0))
        proxy = "http://{}:{}".format(*unlistening_socket.getsockname())
        user.assert_error(
            ["network"], domicile, "run", "hello.il", HTTPS_PROXY=proxy, https_proxy=proxy, NO_PROXY="", no_proxy=""
        )


def run_smoke_test(user, environment, cache):
    for _ in range(2):  # The second run starts from an image.
        assert user.run_command(environment / "bin/domicile", "run", "hello.il", XDG_CACHE_HOME=cache).endswith(
            "Hello\n"
        )
    assert user.run_command(environment / "bin/python", "call.py", XDG_CACHE_HOME=cache) == "Hello, .NET\n"


def main(names):
    pythons = [shutil.which(name) or sys.exit(f"Python interpreter not found: {name}") for name in names]
    with tempfile.TemporaryDirectory(prefix="domicile-") as directory:
        home_directory = Path(directory)
        copy_last_commit(clone := home_directory / "clone")
        (home_directory / "hello.il").write_text(HELLO)
        (home_directory / "call.py").write_text(CALL)
        user, wheel = User(home_directory), None
        for index, python in enumerate(pythons):
            for source in ("wheel", "git"):
                environment = home_directory / f"Python {index} from {source}"
                user.run_command(python, "-m", "venv", environment)
                pip = environment / "bin/python", "-m", "pip", "--quiet"
                if is_first := not wheel:
                    user.run_command(*pip, "wheel", "--no-deps", clone)
                    (wheel,) = home_directory.glob("*.whl")
                    check_wheel(wheel, clone)
                user.run_command(*pip, "install", wheel if source == "wheel" else f"git+{clone.as_uri()}")
                if is_first:
                    check_error_messages(user, environment / "bin/domicile")
                run_smoke_test(user, environment, str(home_directory / f"cache {index}"))
    print("Installed and used with", *names)


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
