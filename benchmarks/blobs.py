"""What large results cost, in Redis's memory and in time, with a blob store and without."""

import os
from collections.abc import Iterator
from typing import Final

from benchmarks.product import Product
from benchmarks.report import Figure
from benchmarks.sandbox import Sandbox
from benchmarks.workloads import timed
from workfile_celery.sdk import Connector, Context

pages = Connector("pages", version="1.0.0")

_PAGE_BYTES: Final = 100_000
_PAGING: Final = """
inputs: {count: {type: int, required: true}}
steps:
  - each:
      wf.for_each: range(inputs.count)
      as: number
      concurrency: 2
      steps:
        - page: {pages.fetch: {}}
        - length: "{{ len(page) }}"
outputs: {total: "{{ sum(each.iterations.map(iteration, iteration.length)) }}"}
"""


@pages.action(effect="read")
def fetch(ctx: Context) -> str:
    return os.urandom(_PAGE_BYTES // 2).hex()


def paging(box: Sandbox, quick: bool, *, with_blobs: bool) -> Iterator[Figure]:
    count, where = 20 if quick else 1_000, "a folder" if with_blobs else "Redis"
    if with_blobs:
        os.environ["WORKFILE_BLOB_URL"] = str(box.folder / "blobs")
    stack = Product(box, "--concurrency", 2, connectors=[__name__])
    stack.deploy(paging=_PAGING)

    def run(count: int) -> float:
        total = {"total": count * _PAGE_BYTES}
        return timed(lambda: stack.client.start("paging", {"count": count}).result(), total)

    run(10)
    before = stack.redis.info("memory")["used_memory"]
    took_s = run(count)
    each_kb = (stack.redis.info("memory")["used_memory"] - before) / count / 1000
    yield Figure(f"each of {count:,} results of 100 KB in {where}", took_s * 1000 / count, "ms")
    yield Figure("Redis's memory for each", each_kb, "KB", at_most=5 if with_blobs else None)
