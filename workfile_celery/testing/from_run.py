"""Writing a real run down as a test file beside its workflow."""

from collections.abc import Sequence
from pathlib import Path

from workfile_celery.engine.inputs import Moved, RunCreated
from workfile_celery.engine.turns import Turn
from workfile_celery.errors import WorkfileError
from workfile_celery.formats import files
from workfile_celery.plan.types import placeholder
from workfile_celery.plan.values import Value
from workfile_celery.project import Project
from workfile_celery.project.workflow_files import check_file, plan_of
from workfile_celery.testing.outline import Outline
from workfile_celery.testing.recording import Recording, filled
from workfile_celery.testing.suite import load_suite
from workfile_celery.testing.writing import as_yaml


def write_test(project: Project, turns: Sequence[Turn], workflow: Path | None) -> Path:
    """`turns` must be coherent. An existing file is never replaced."""
    created = turns[0].input if turns else None
    if not isinstance(created, RunCreated):
        raise WorkfileError(
            "history.invalid", "The run has no history yet, or it does not begin at its start."
        )
    workflow = workflow or _find_workflow(project, created.workflow)
    outline = Outline(plan_of(project, workflow))
    recording, is_moved = Recording(turns, outline), any(isinstance(turn.input, Moved) for turn in turns)
    short_id = "".join(filter(str.isalnum, created.run))[:8]
    path = workflow.with_name(f"{workflow.stem}.{short_id}.test.yaml")
    cases = (recording.case(timed=timed) for timed in (False, True))
    plain, timed = (
        as_yaml({"tests": [_with_stand_ins(case, outline) if is_moved else case]}) for case in cases
    )
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(plain)
        # Only a race, a deadline or an operator makes the time that each action took matter.
        if not _passes(path):
            path.write_text(timed, encoding="utf-8")
    except FileExistsError:
        raise WorkfileError("usage", f"{files.display(path)} already exists. Rename or delete it.") from None
    except OSError as error:
        raise WorkfileError("usage", f"{files.display(path)} cannot be written: {error.strerror}.") from None
    return path


def _with_stand_ins(case: dict[str, Value], outline: Outline) -> dict[str, Value]:
    """Mock the steps that the run never took. A test also meets those that a move put behind the run."""
    mocks = dict(case.get("mocks", {}))
    recorded = (outline.selector(key) for key in mocks)
    mocked = {step.place for selector in recorded if selector for step in outline.picked_by(selector)}
    for step in outline.steps:
        if step.counts and step.place not in mocked and (declared := outline.result_type(step.node)):
            mocks.setdefault(step.name, {"returns": filled(placeholder(declared), declared)})
    rest = {key: value for key, value in case.items() if key != "expect"}
    return rest | ({"mocks": mocks} if mocks else {}) | {"expect": case["expect"]}


def _passes(path: Path) -> bool:
    suite = load_suite(path)
    return bool(suite.cases) and not suite.run(suite.cases[0]).failures


def _find_workflow(project: Project, name: str) -> Path:
    reports = ((path, check_file(project, path)) for path in project.catalog.workflow_files())
    found = [path for path, report in reports if report.plan and report.plan.workflow.answers_to(name)]
    if len(found) != 1:
        problem = "several files are" if found else "no valid file is"
        message = (
            f"In this project {problem} the workflow {name}. Give its file: workfile test --from-run RUN FILE"
        )
        raise WorkfileError("usage", message)
    return found[0].relative_to(Path.cwd()) if found[0].is_relative_to(Path.cwd()) else found[0]
