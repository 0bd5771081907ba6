"""A team's project around a real worker."""

import sys
import textwrap

from tests.support.deployment import Deployment

HEAD = """
from workfile_celery.sdk import ActionError, Connector, Context
app = Connector("app", version="1.0.0")
"""
POOLS = ["prefork", "threads", "solo", "gevent"]


def team(root, redis_server, actions, files=None, **options):
    """A deployment whose connector `app` has these actions."""
    for name, text in {"actions.py": HEAD + textwrap.dedent(actions), **(files or {})}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text))
    return Deployment(root, redis_server.url, lease_ms=15_000, connectors=["actions.py"], **options)


def celery(deployment, *arguments):
    return deployment.start_program(sys.executable, "-m", "celery", "-A", "workfile_celery", *arguments)


def start_worker(deployment, pool, concurrency=3):
    return celery(deployment, "worker", "--pool", pool, "--concurrency", concurrency, "--without-mingle")


def run(deployment, text):
    """Through the command line, which keeps the team's modules out of the tests' process."""
    return deployment.json("run", deployment.write(text))


def each(deployment, action, count=12):
    """What the action returned for each of `count` numbers, called side by side."""
    ended = run(
        deployment,
        f"""
        steps:
          - each:
              wf.for_each: range({count})
              as: n
              concurrency: {count}
              steps: [{{got: {{app.{action}: {{n: "{{{{ n }}}}"}}}}}}]
        outputs: {{got: "{{{{ each.iterations.map(i, i.got) }}}}"}}
        """,
    )
    assert ended["status"] == "succeeded", ended["error"]
    return ended["outputs"]["got"]
