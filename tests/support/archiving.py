"""A deployment with an archive, whose runs move when the test says so."""

from tests.support.deployment import Deployment
from workfile_celery.archive.mover import Mover
from workfile_celery.store import runs


class Archiving(Deployment):
    def __init__(self, root, redis_url, archive_url=None, env=None, **options):
        self.archive_url = archive_url or f"sqlite:///{root}/archive.sqlite"
        super().__init__(
            root, redis_url, env={"WORKFILE_ARCHIVE_URL": self.archive_url, **(env or {})}, **options
        )

    @property
    def mover(self):
        return Mover(self.session.store, settle_ms=0)

    def move(self):
        """Archive every ended run, and return how many left Redis."""
        return self.mover.move_all()

    def in_redis(self, *ids):
        return [run.id for run in runs.read_live(self.session.store, ids)]
