"""Moving the runs of a test's fleet to another version."""

import functools

from workfile_celery.client.migrating import MigrationRequest, Target, no_such_version
from workfile_celery.engine.moving.trail import Trail
from workfile_celery.engine.turns import Turn
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.moved_labels import made_sensitive
from workfile_celery.runtime.moving import Destination, MoveRequest, Verdict
from workfile_celery.runtime.views import RunSummary
from workfile_celery.sdk.plain import to_plain
from workfile_celery.testing.fleet.world import World
from workfile_celery.testing.subject import Subject


class StagedVersions:
    """The `Versions` of a fleet in memory. A workflow that no test has deployed has its file as version 1."""

    def __init__(self, world: World) -> None:
        self._world = world

    def owner_of(self, run: RunSummary) -> str | None:
        created = self._world.runs[run.id].created
        while created.workflow not in self._world.deployed and created.parent:
            created = self._world.runs[created.parent].created
        try:
            return self._world.active(created.workflow).plan.workflow.name
        except WorkfileError as refusal:
            if refusal.code != "workflow.not_found":
                raise
            return None

    def target(self, name: str, request: MigrationRequest) -> Target:
        world = self._world
        active, last = world.deployed.get(name) or (world.active(name), 1)
        digests = {number: digest for (each, number), digest in world.versions.items() if each == name}
        number = last if request.to is None else request.to
        if number != last and number not in digests:
            raise no_such_version(name, number, digests or [last])
        subject = active if number == last else world.subjects[digests[number]]
        defaults = to_plain(subject.project.read_inputs(subject.plan.workflow))
        asked = MoveRequest(request.renames, request.inputs, request.input_texts, None, number, defaults)
        destination = Destination(subject.plan, asked, world.program_of)
        # A test knows a plan by its workflow's digest.
        destination.digest = subject.outline.digest
        versions = {digest: each for each, digest in digests.items()} | {active.outline.digest: last}
        judge = functools.partial(self._judge, destination, subject)
        return Target(subject.plan, judge, number, versions)

    def _judge(self, destination: Destination, subject: Subject, run: str, apply: bool) -> Verdict:
        world, staged = self._world, self._world.runs[run]
        trail = Trail([*staged.turns, Turn(world.now_ms, None, ())])
        judged = destination.judge(run, trail)
        if isinstance(judged, Verdict):
            return judged
        move, program = judged
        if apply:
            first = trail.versions[0]
            lost = made_sensitive(first, world.program_of(first), program)
            staged.labels = {name: held for name, held in staged.labels.items() if name not in lost}
            world.move_to(subject, staged, move.moved, program)
        return Verdict(run, "moved" if apply else "movable", notes=move.notes)
