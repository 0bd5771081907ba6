"""The workflow under test."""

import functools

from workfile_celery.plan.workflow import Plan
from workfile_celery.project import Project
from workfile_celery.runtime.programs import prepare
from workfile_celery.testing.outline import Outline


class Subject:
    """A workflow, prepared once for all its tests."""

    def __init__(self, project: Project, plan: Plan) -> None:
        self.project = project
        self.plan = plan
        self.outline = Outline(plan)
        self.program = functools.cache(functools.partial(prepare, plan, project.limits))
