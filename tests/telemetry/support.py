import json
import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_until

SECRET = "open-sesame-1234"
BIG = 9007199254740993
# The secret goes into a URL, a header, a log line and an exception, and through upper().
BLURT = """
    inputs: {pin: {type: string, required: true, sensitive: true}}
    steps:
      - leak:
          bank.blurt:
            url: "https://example.com/?pin={{ inputs.pin }}"
            header: "Bearer {{ inputs.pin }}"
            word: "{{ upper(inputs.pin) }}"
"""


def json_lines(process):
    """Those that have been written whole."""
    return [json.loads(line) for line in process.log().split("\n")[:-1]]


def samples(text):
    """`samples(text)(name, **labels)` is that sample's value, or None."""
    families = text_string_to_metric_families(text)
    found = {(s.name, frozenset(s.labels.items())): s.value for family in families for s in family.samples}
    return lambda name, **labels: found.get((f"workfile_{name}", frozenset(labels.items())))


def http(url, **options):
    return httpx.Client(base_url=url, timeout=30, trust_env=False, **options)


def flower_address(process):
    def address():
        assert process.alive(), process.log()
        found = re.search(r'Flower is on (http://[0-9.]+:[0-9]+)[\s"]', process.log())
        return found and found[1]

    return wait_until(address, 90, "Flower to listen")


def wait_for_a_worker(flower):
    """Until Flower is receiving events."""
    wait_until(lambda: any(flower.get("/api/workers?status=true").json().values()), 90, "a worker in Flower")


def finished_task(flower, task_id):
    def task():
        reply = flower.get(f"/api/task/info/{task_id}")
        return reply.is_success and reply.json()["state"] in ("SUCCESS", "FAILURE") and reply.json()

    return wait_until(task, 60, f"the task {task_id} in Flower")
