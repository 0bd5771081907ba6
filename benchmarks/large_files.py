"""A worker's memory while a large file passes through it: `python -m benchmarks.large_files`."""

import argparse
import hashlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Final

from benchmarks.product import Product
from benchmarks.report import Figure
from benchmarks.sandbox import HOST, Sandbox, peak_memory_mb, sandbox

_CHUNK_BYTES: Final = 1024 * 1024
_CONNECTIONS: Final = """
[connections.disk]
connector = "files"
folder = "."
[connections.data]
connector = "sql"
url = "sqlite:///data.db"
"""
_PASS: Final = """
inputs: {url: {type: string, required: true}}
steps:
  - got: {http.download: {url: "{{ inputs.url }}/any.bin"}}
  - written: {files.write: {path: copy.bin, content: "{{ got.file }}"}}
  - fetched: {files.fetch: {path: copy.bin}}
  - sent: {http.put: {url: "{{ inputs.url }}", body: "{{ fetched.file }}"}}
outputs: {digest: "{{ sent.body }}"}
"""
_LOAD: Final = """
inputs: {url: {type: string, required: true}}
steps:
  - got: {http.download: {url: "{{ inputs.url }}/orders.csv"}}
  - loaded: {sql.load: {table: orders, file: "{{ got.file }}"}}
  - sent: {http.put: {url: "{{ inputs.url }}", body: "{{ got.file }}"}}
  - exported: {sql.export: {sql: SELECT * FROM orders, name: orders.csv}}
outputs: {digest: "{{ sent.body }}", rows: "{{ [loaded.count, exported.count] }}"}
"""


class _Handler(BaseHTTPRequestHandler):
    """It serves the sandbox's files, and answers an upload with its digest."""

    folder: Path

    def do_GET(self) -> None:
        path = self.folder / Path(self.path).name
        self._begin(path.stat().st_size)
        with path.open("rb") as file:
            self.connection.sendfile(file)

    def do_PUT(self) -> None:
        digest, left_bytes = hashlib.sha256(), int(self.headers["content-length"])
        while left_bytes and (chunk := self.rfile.read(min(left_bytes, _CHUNK_BYTES))):
            digest.update(chunk)
            left_bytes -= len(chunk)
        self._begin(64)
        self.wfile.write(digest.hexdigest().encode())

    def _begin(self, size_bytes: int) -> None:
        self.send_response_only(200)
        self.send_header("Content-Length", str(size_bytes))
        self.send_header("Content-Type", "text/plain")
        self.end_headers()


def passing(box: Sandbox, quick: bool, megabytes: int = 1000, table_megabytes: int = 100) -> Iterator[Figure]:
    megabytes, table_megabytes = (2, 1) if quick else (megabytes, table_megabytes)
    # With a key, the content is encrypted.
    os.environ.update(WORKFILE_BLOB_URL=str(box.folder / "blobs"), WORKFILE_SECRET_KEY=os.urandom(16).hex())
    os.environ["no_proxy"] = HOST
    server = ThreadingHTTPServer((HOST, 0), type("Handler", (_Handler,), {"folder": box.folder}))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    box.cleanup.callback(server.shutdown)
    with (box.folder / "any.bin").open("wb") as file:
        file.writelines(os.urandom(10**6) for _ in range(megabytes))
    rows = _write_orders(box.folder, table_megabytes * 10**6)
    stack = Product(box, "--concurrency", 1, config=_CONNECTIONS)
    stack.deploy(passing=_PASS, loading=_LOAD)
    for workflow, name, what, more in (
        ("passing", "any.bin", f"{megabytes:,} MB downloaded, written, fetched and uploaded", {}),
        (
            "loading",
            "orders.csv",
            f"{rows:,} rows, {table_megabytes} MB, through SQLite",
            {"rows": [rows] * 2},
        ),
    ):
        began = time.perf_counter()
        outputs = stack.client.start(workflow, {"url": f"http://{HOST}:{server.server_port}"}).result()
        yield Figure(what, time.perf_counter() - began, "s")
        with (box.folder / name).open("rb") as source:
            if outputs != {"digest": hashlib.file_digest(source, "sha256").hexdigest(), **more}:
                raise RuntimeError(f"{name} did not arrive whole: {outputs}")
        peak_mb = max(map(peak_memory_mb, box.pids("worker")))
        yield Figure("a worker process at its peak", peak_mb, "MB", at_most=200)


def _write_orders(folder: Path, size_bytes: int) -> int:
    with closing(sqlite3.connect(folder / "data.db")) as database:
        columns = "id INTEGER PRIMARY KEY, customer INTEGER, placed DATE, total NUMERIC(12, 2), note TEXT"
        database.execute(f"CREATE TABLE orders ({columns})")
    with (folder / "orders.csv").open("wb") as file:
        file.write(b"id,customer,placed,total,note\n")
        rows = 0
        while file.tell() < size_bytes:
            rows += 1
            file.write(
                b"%d,%d,2026-01-%02d,%d.90,%s\n" % (rows, rows % 997, rows % 28 + 1, rows % 500, b"n" * 70)
            )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_files", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--table-megabytes", type=int, default=100)
    options = parser.parse_args()
    with sandbox(patience_s=1800) as own_box:
        for figure in passing(own_box, False, options.megabytes, options.table_megabytes):
            print(figure, flush=True)
