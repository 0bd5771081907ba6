import shutil
from pathlib import Path

from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

THEN_WAITS = "{pause: {wf.wait_for: {event.received: {name: go}}}}"


def with_loader(root, redis_url, **options):
    shutil.copy(Path(__file__).with_name("loader.py"), root)
    return Deployment(root, redis_url, connectors=("loader.py",), **options)


def load(action, arguments="", keys="", then=""):
    steps = f"[{{load: {{loader.{action}: {{{arguments}}}, {keys}}}}}, {then}]"
    return f"steps: {steps}\noutputs: {{loaded: '{{{{ load }}}}'}}"


def attempts(run):
    return [line for line in run.ledger() if line.startswith("attempt")]


def progress(run, done=None):
    """The first step, once it shows progress."""

    def shown():
        step = run.view().steps[0]
        return step.progress and done in (None, step.progress.done) and step

    return wait_until(shown, what=f"progress {done}")


def kept(deployment, run):
    return {
        key
        for key in deployment.stored_keys()
        if key.endswith((f"{run.id}:progress", f"{run.id}:checkpoints"))
    }
