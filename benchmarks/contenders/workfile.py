"""This product, as shipped: the default pool, with two processes like its peers."""

from benchmarks import product
from benchmarks.sandbox import Sandbox
from benchmarks.workloads import Sizes, compete


class Workfile:
    def __init__(self, box: Sandbox, sizes: Sizes) -> None:
        stack = product.Product(box, "--concurrency", 2)
        chains = {f"chain{steps}": product.chain(steps) for steps in (1, sizes.steps, sizes.long_steps)}
        stack.deploy(fan_out=product.LOOP.format(concurrency=sizes.width, action=product.INCREMENT), **chains)
        self._client = stack.client

    def chains(self, runs: int, steps: int) -> list[int]:
        started = [self._client.start(f"chain{steps}", {"number": start}) for start in range(runs)]
        return [run.result()["number"] for run in started]

    def fan_out(self, width: int) -> int:
        return int(self._client.start("fan_out", {"count": width}).result()["total"])


if __name__ == "__main__":
    compete(Workfile, "workfile-celery")
