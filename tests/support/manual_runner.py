"""Run the code blocks of one manual page, passed as a JSON argument."""

import ast
import asyncio
import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path


async def run_steps(page, steps):
    namespace = {"__name__": "__main__"}
    for language, text in steps:
        if language == "sh":
            subprocess.run(
                ["sh", "-ec", f'domicile() {{ "$0" -m domicile "$@"; }}\n{text}', sys.executable], check=True
            )
            for wheel in Path().glob("dist/*.whl"):
                shutil.unpack_archive(wheel, "installed", "zip")
        elif inspect.iscoroutine(
            result := eval(compile(text, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        ):
            await result


if __name__ == "__main__":
    Path("installed").mkdir()
    sys.path += [str(Path.cwd()), str(Path("installed").resolve())]
    asyncio.run(run_steps(sys.argv[1], json.loads(sys.argv[2])))
