"""This product, as shipped: the default pool, with two processes like its peers."""

from benchmarks import product
from benchmarks.sandbox import Sandbox
from benchmarks.workloads import Sizes, compete

_KEYED = """
on:
  event.received: {name: ordered, schema: Order}
  as: order
  queue_by: order.key
schemas:
  Order: {type: object, required: [key, number], properties: {key: {type: integer}, number: {type: integer}}}
"""


class Workfile:
    def __init__(self, box: Sandbox, sizes: Sizes) -> None:
        stack = product.Product(box, "--concurrency", 2)
        chains = {f"chain{steps}": product.chain(steps) for steps in (1, sizes.steps, sizes.long_steps)}
        chains["keyed"] = _KEYED + product.chain(3).partition("\n")[2].replace("inputs.", "order.")
        stack.deploy(fan_out=product.LOOP.format(concurrency=sizes.width, action=product.INCREMENT), **chains)
        self._client = stack.client

    def chains(self, runs: int, steps: int) -> list[int]:
        started = [self._client.start(f"chain{steps}", {"number": start}) for start in range(runs)]
        return [run.result()["number"] for run in started]

    def keyed(self, events: int, keys: int) -> list[int]:
        sent = [self._client.trigger("keyed", {"key": n % keys, "number": n}) for n in range(events)]
        return [delivery.run.result()["number"] for delivery in sent if delivery.run]

    def fan_out(self, width: int) -> int:
        return int(self._client.start("fan_out", {"count": width}).result()["total"])


if __name__ == "__main__":
    compete(Workfile, "workfile-celery")
