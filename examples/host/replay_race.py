"""The `tasks` manager: search for a seed that triggers a race condition, then replay it."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import domicile
from domicile.managers.tasks import SeededScheduler
from domicile.shim.sdk import compile_csharp


def compute_balance(seed: int, library: Path) -> int:
    with domicile.Domain(host=SimpleNamespace(tasks=SeededScheduler(seed, longest_turn=16))) as domain:
        return int(domain.load(library).type("Race").Run())


with tempfile.TemporaryDirectory() as directory:
    library = Path(directory, "Race.dll")
    compile_csharp([str(Path(__file__).with_name("Race.cs"))], str(library), ["-target:library"])
    seed = next(seed for seed in range(1000) if compute_balance(seed, library) < 0)
    print(f"seed {seed} overdraws the account:", [compute_balance(seed, library) for _ in range(5)])
