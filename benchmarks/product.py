"""The product as a team runs it: a durable Redis, `workfile worker`, `workfile beat`, and a `Client`."""

import contextlib
import itertools
import os
import sys
from collections.abc import Sequence
from typing import Any

import redis

from benchmarks.sandbox import Sandbox
from workfile_celery import Client
from workfile_celery.embedded.binary import find_server

LOOP = """
inputs: {{count: {{type: int, required: true}}}}
steps:
  - each:
      wf.for_each: range(inputs.count)
      as: number
      concurrency: {concurrency}
      steps: [{{added: {{{action}}}}}]
outputs: {{total: "{{{{ sum(each.iterations.map(iteration, iteration.added)) }}}}"}}
"""
INCREMENT = 'bench.increment: {number: "{{ number }}"}'


def chain(steps: int) -> str:
    """A workflow that adds one to its input in each step."""
    names = ["inputs.number", *(f"step{n}" for n in range(steps))]
    lines = ["inputs: {number: {type: int, required: true}}", "steps:"]
    for before, name in itertools.pairwise(names):
        lines += [f"  - {name}:", "      bench.increment:", f'        number: "{{{{ {before} }}}}"']
    return "\n".join([*lines, f'outputs: {{number: "{{{{ {names[-1]} }}}}"}}', ""])


def make_project(box: Sandbox, connectors: Sequence[str] = (), config: str = "") -> None:
    """`connectors` are modules that it has besides the usual one, and `config` ends its workfile.toml."""
    (box.folder / "workfile.toml").write_text(f"connectors = {['benchmarks.actions', *connectors]}\n{config}")


class Product:
    def __init__(
        self, box: Sandbox, *worker_options: object, connectors: Sequence[str] = (), config: str = ""
    ) -> None:
        self.box = box
        make_project(box, connectors, config)
        url = box.start_redis(find_server())
        os.environ["WORKFILE_REDIS_URL"] = url
        self.redis: Any = redis.Redis.from_url(url)
        command = (sys.executable, "-m", "workfile_celery")
        box.start("worker", *command, "worker", *worker_options)
        box.start("beat", *command, "beat")
        with contextlib.chdir(box.folder):
            self.client = box.cleanup.enter_context(Client())

    def deploy(self, **workflows: str) -> None:
        paths = [self.box.folder / f"{name}.yaml" for name in workflows]
        for path, text in zip(paths, workflows.values(), strict=True):
            path.write_text(text)
        self.client.deploy(*paths)
