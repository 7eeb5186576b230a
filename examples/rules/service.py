"""A price service whose discount rules are C#, and change while it runs.

python service.py 8000
curl 'localhost:8000/?country=NO&quantity=12&price=20'
"""

import json
import logging
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import domicile
from domicile.shim.sdk import compile_csharp, find_sdk

SOURCE_DIRECTORY = Path(__file__).parent


def build_library(name: str, output_directory: Path, *references: Path) -> Path:
    library = output_directory / name / f"{name}.dll"
    library.parent.mkdir(exist_ok=True)
    reference_paths = [*find_sdk().references, *map(str, references)]
    compile_csharp([str(SOURCE_DIRECTORY / f"{name}.cs")], str(library), ["-target:library"], reference_paths)
    return library


def rebuild_on_edits(output_directory: Path, contract: Path) -> None:
    """Rebuild `Rules.cs` into `output_directory` whenever it changes.

    In production, a deployment would copy the DLL there.
    """
    built_source = (SOURCE_DIRECTORY / "Rules.cs").read_bytes()
    while True:
        time.sleep(0.5)
        try:
            if (source := (SOURCE_DIRECTORY / "Rules.cs").read_bytes()) != built_source:
                built_source = source
                build_library("Rules", output_directory, contract)
        except (OSError, domicile.Error) as error:
            logging.warning("%s", error)


def serve_quotes(port: int, output_directory: Path) -> None:
    domain = domicile.Domain()
    contract = build_library("Contract", output_directory)
    rules = domain.plugin(build_library("Rules", output_directory, contract), shared=[contract], watch=True)
    order_class = domain.type("Shop.Order")

    class QuoteHandler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            query = dict(parse_qsl(urlsplit(self.path).query))
            try:
                order = order_class(query["country"], int(query["quantity"]), float(query["price"]))
            except KeyError, ValueError, OverflowError:
                self.send_error(400, "give country, quantity and price")
                return
            # If the plugin is reloaded, this request finishes on the version that it started with.
            with rules.hold() as version:
                percent = version.type("Shop.Discount")().Percent(order)
            total = order.Quantity * order.UnitPrice * (100 - percent) / 100
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"discount": percent, "total": total}).encode())

    threading.Thread(target=rebuild_on_edits, args=(output_directory, contract), daemon=True).start()
    with ThreadingHTTPServer(("127.0.0.1", port), QuoteHandler) as server:
        print(f"http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        serve_quotes(int(sys.argv[1]) if sys.argv[1:] else 8000, Path(scratch_directory))
