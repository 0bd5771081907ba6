"""The project's catalog, together with what only the deployment's Redis can tell a compiler."""

from typing import TYPE_CHECKING, Any, cast

from workfile_celery.client.session import Session
from workfile_celery.plan.manifest import Catalog

if TYPE_CHECKING:
    from workfile_celery.notifications.data import NotificationData


def deployment_catalog(session: Session) -> Catalog:
    """Redis is asked only about a notification workflow, for its category and templates."""
    return cast(Catalog, _WithStored(session))


class _WithStored:
    def __init__(self, session: Session) -> None:
        self._session = session

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session.project.catalog, name)

    def has_category(self, key: str) -> bool:
        return self._data().categories.is_offered(key)

    def has_body(self, template_key: str, channel: str) -> bool:
        template = self._data().templates.get(template_key)
        return template is not None and template.body_for(channel) is not None

    def _data(self) -> "NotificationData":
        from workfile_celery.notifications.data import NotificationData

        return NotificationData(self._session.store)
