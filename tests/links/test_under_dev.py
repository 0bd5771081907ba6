import signal

import pytest

from tests.dev.test_dev import Dev
from tests.support.waiting import wait_until
from tests.system.packaging.test_installed import embedded  # noqa: F401

CONNECTOR = """
from pathlib import Path
from workfile_celery.sdk import Connector, Context

desk = Connector("desk")

@desk.action()
def leave(ctx: Context, url: str) -> None:
    Path("url").write_text(url)
"""
ASKS = """
steps:
  - approval:
      wf.wait_for: {event.received: {name: decided}}
      timeout: 1h
      links: {approve: }
      steps: [ask: {desk.leave: {url: "{{ approval.links.approve }}"}}]
"""


@pytest.mark.slow
def test_links_lead_to_the_server_of_workfile_dev_with_no_setting(embedded):  # noqa: F811
    for name, text in {
        "desk.py": CONNECTOR,
        "workfile.toml": 'connectors = ["desk.py"]',
        "asks.yaml": ASKS,
    }.items():
        (embedded.root / name).write_text(text)
    dev, left = Dev(embedded), embedded.root / "url"
    running = embedded.start("run", "asks")
    url = wait_until(lambda: left.exists() and left.read_text())
    assert url.startswith(f"{dev.addresses['dashboard']}/links/")
    assert dev.api.post(url).status_code == 200
    assert running.wait() == 0
    dev.process.signal(signal.SIGINT)
    assert dev.process.wait() == 0
