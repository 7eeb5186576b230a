"""Packages a wheel: the library's code, the bridge's native and Python parts, and type metadata."""

import ast
import base64
import hashlib
import io
import zipfile
from collections.abc import Callable
from dataclasses import replace

from domicile.aot.analysis import Analysis
from domicile.aot.options import BuildOptions
from domicile.aot.output_files import build_output_files
from domicile.aot.parallel_compiler import ParallelCompiler
from domicile.aot.reachability.dependency_graph import MAX_OPTIMIZED_DEPTH, DependencyGraph, Reason
from domicile.aot.wheels.api_surface import ApiSurface
from domicile.bridge import wheel_provider
from domicile.bridge.conversions import primitives
from domicile.engine.entry_point import load_main_assembly
from domicile.engine.units.cache_keys import PACKAGE_DIRECTORY
from domicile.engine.units.provider import UnitProvider
from domicile.linker.cache import Cache
from domicile.linker.units import Area, RelocationKind, Unit
from domicile.native.primitives import WORD_BYTES
from domicile.native.symbols import SymbolKind
from domicile.shim.application import Application
from domicile.shim.run_options import RunOptions
from domicile.typesystem.members import Method

WHEEL_TAG = "cp315-abi3-linux_x86_64"

_TABLE_SYMBOL = SymbolKind.STATE + wheel_provider.TABLE
_EXTENSIONS = ("domicile.bridge.native", "domicile.bridge.generator")
_SOURCES = (
    "bridge/*.py",
    "bridge/conversions/*.py",
    "errors.py",
    "shim/__init__.py",
    "shim/ffi.py",
    "shim/platforms.py",
    "shim/native_records.py",
)
_INIT_SOURCE = '''"""A .NET library, compiled by Domicile."""

import os

from ._runtime.bridge.wheel_provider import Package
from ._runtime.bridge.conversions.stdlib_types import to_python
from ._runtime.errors import Error, ManagedError

_package = Package(__name__, os.path.dirname(__file__))
type = __getattr__ = _package.get_type
__all__ = ["Error", "ManagedError", "to_python", *_package.list_type_names()]
'''


def compute_api_surface(application: Application, cache_directory: str | None) -> tuple[Application, ApiSurface]:
    """Return `application`, extended with the assemblies of the bridge's own classes, and its API surface.

    `cache_directory` is the directory of the code cache, or None.
    """
    application = replace(application, extensions=_EXTENSIONS)
    provider = UnitProvider(application, RunOptions(), Cache(cache_directory))
    try:
        surface = ApiSurface(provider, load_main_assembly(application, provider.system))
    finally:
        provider.store.close()
    return replace(application, assemblies=dict(provider.system.default_context.paths)), surface


class WheelAnalysis(Analysis):
    def __init__(
        self,
        compiler: ParallelCompiler,
        options: BuildOptions,
        surface: ApiSurface,
        on_progress: Callable[[DependencyGraph], None],
    ) -> None:
        self.surface = surface
        super().__init__(compiler, options, on_progress)
        graph = self.graph
        application_methods = [
            (name, graph.resolve_entity(name)) for name in graph.units if graph.is_application_method(name)
        ]
        instantiated_types = [surface.import_type(type_) for type_ in graph.instantiated_types]
        self.serialized_metadata = surface.serialize_metadata(
            instantiated_types,
            [(name, method) for name, method in application_methods if isinstance(method, Method) and method.body],
        )
        graph.units[_TABLE_SYMBOL] = self._build_address_table()

    def _build_address_table(self) -> Unit:
        words = [
            (WORD_BYTES * index, RelocationKind.ABSOLUTE.value, name, 0) for name, index in self.surface.symbols.items()
        ]
        return Unit(Area.DATA.value, WORD_BYTES * len(words), bytes(WORD_BYTES * len(words)), tuple(words))

    def _find_exported_methods(self) -> dict[str, Method]:
        return {}

    def _get_entry_points(self) -> dict[str, str]:
        graph = self.graph
        graph.local_units[_TABLE_SYMBOL] = self._build_address_table()
        graph.add_symbol(_TABLE_SYMBOL, Reason("", "Python calls the library through it"))
        for name in self.surface.application_thunks:
            graph.add_symbol(name, Reason(_TABLE_SYMBOL), MAX_OPTIMIZED_DEPTH)
        for name in primitives.CODES:
            graph.mark_type_instantiated(graph.system.get_core_type(name), _TABLE_SYMBOL)
        return {wheel_provider.TABLE: _TABLE_SYMBOL}


def build_wheel(analysis: WheelAnalysis, module: str, stubs: dict[str, str]) -> tuple[str, bytes]:
    """Return the file name and content of the wheel that packages `analysis` as the Python module `module`.

    `stubs` maps paths in the package to their text.
    """
    version = ".".join(map(str, analysis.module.file.name.version)).removesuffix(".0")
    dist_info = f"{module}-{version}.dist-info"
    files = {name: content for name, content in build_output_files(analysis).items() if not name.endswith(".h")}
    files |= {path: text.encode() for path, text in stubs.items()}
    files |= {
        wheel_provider.QUERY_RESULTS_FILE: analysis.serialized_metadata,
        "__init__.py": _INIT_SOURCE.encode(),
        "py.typed": b"",
        "_runtime/__init__.py": b"",
    }
    for source in sorted(path for pattern in _SOURCES for path in PACKAGE_DIRECTORY.glob(pattern)):
        path = source.relative_to(PACKAGE_DIRECTORY)
        files[f"_runtime/{path}"] = make_imports_relative(source.read_text(), len(path.parts)).encode()
    files = {f"{module}/{name}": content for name, content in files.items()}
    files[f"{dist_info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {module}\nVersion: {version}\nRequires-Python: >=3.15\n".encode()
    )
    files[f"{dist_info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: domicile\nRoot-Is-Purelib: false\nTag: {WHEEL_TAG}\n".encode()
    )
    record = [f"{name},sha256={_compute_record_hash(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{dist_info}/RECORD"] = "".join([*record, f"{dist_info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as package:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # No timestamp, so that builds are reproducible.
            entry.external_attr = 0o100644 << 16
            package.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return f"{module}-{version}-{WHEEL_TAG}.whl", archive.getvalue()


def make_imports_relative(source: str, level: int) -> str:
    """Return the Python `source` with each import from `domicile` rewritten as a relative import with `level` dots."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            package, _, submodule = node.module.partition(".")
            if package == "domicile":
                node.module, node.level = submodule or None, level
        elif isinstance(node, ast.Import) and any(alias.name.partition(".")[0] == "domicile" for alias in node.names):
            raise ValueError(f"`{ast.unparse(node)}` has no relative form: use `from domicile... import`")
    return ast.unparse(tree) + "\n"


def _compute_record_hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
