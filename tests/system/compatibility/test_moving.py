"""Runs that the first release stored can be moved to the plans that this one makes of their files."""

import pytest

from tests.system.compatibility import test_format_1
from tests.system.compatibility.test_format_1 import FIXTURE, fleet
from workfile_celery.client.catalog import deployment_catalog
from workfile_celery.project.workflow_files import plan_of
from workfile_celery.runtime.moving import Mover, MoveRequest

__all__ = ["fleet"]


@pytest.mark.slow
def test_every_unfinished_run_moves_and_then_goes_on_as_it_would_have(fleet):
    session, verdicts = fleet.session, []
    files = {path.stem: path for path in (FIXTURE / "workflows").iterdir()}
    for run in fleet.json("runs"):
        if run["status"] in ("queued", "running", "waiting", "held") and run["workflow"] in files:
            plan = plan_of(session.project, files[run["workflow"]], deployment_catalog(session))
            verdict = Mover(session.runtime, plan, MoveRequest()).move(run["id"])
            verdicts.append((verdict.outcome, verdict.step, verdict.reason))
    assert len(verdicts) > 5
    assert set(verdicts) == {("moved", None, None)}
    test_format_1.test_runs_of_every_kind_groups_a_kept_event_a_poll_cursor_and_a_draft_go_on(fleet)
