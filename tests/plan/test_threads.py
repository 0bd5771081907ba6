import json
import subprocess
import sys

FIRST_USE = """
import sys, threading
import msgspec
from workfile_celery.plan.canonical import read_plan

data = msgspec.json.decode(sys.stdin.buffer.read())
sys.setswitchinterval(1e-5)
threads = [threading.Timer(number / 500, lambda: print(read_plan(data).workflow.name)) for number in range(4)]
for thread in threads:
    thread.start()
"""


def test_threads_can_read_their_first_plan_together(idle):
    plan = idle.json("plan", idle.write("steps: [{a: {bank.echo: {}}}]", "shared"))["plan"]
    done = subprocess.run(
        [sys.executable, "-c", FIRST_USE], input=json.dumps(plan), capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout.count("shared")) == (0, 4), done.stderr
