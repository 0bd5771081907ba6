"""This product with Flower attached, which takes three events for each attempt."""

import os
import sys

from benchmarks.contenders.workfile import Workfile
from benchmarks.sandbox import HOST, Sandbox, free_port, is_listening
from benchmarks.workloads import Sizes, compete


class Watched(Workfile):
    def __init__(self, box: Sandbox, sizes: Sizes) -> None:
        port = free_port()
        os.environ["WORKFILE_FLOWER_URL"] = f"http://{HOST}:{port}"
        super().__init__(box, sizes)
        box.start("flower", sys.executable, "-m", "workfile_celery", "flower", "--port", port)
        box.wait_until(lambda: is_listening(port))


if __name__ == "__main__":
    compete(Watched, "workfile-celery")
