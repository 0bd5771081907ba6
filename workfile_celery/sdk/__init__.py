"""All that a connector may import. The modules inside this package are not public."""

from workfile_celery.plan.files import File
from workfile_celery.plan.spelling import did_you_mean
from workfile_celery.plan.typed import Numeral, Numeric
from workfile_celery.sdk.connector import Connector
from workfile_celery.sdk.context import Context
from workfile_celery.sdk.errors import ActionError, FileError, UnknownOutcome
from workfile_celery.sdk.files import FileWriter
from workfile_celery.sdk.folder import project_folder
from workfile_celery.sdk.hosts import ascii_host
from workfile_celery.sdk.markers import AS_JSON, LITERAL, SCHEMA_REGION, SENSITIVE, Region
from workfile_celery.sdk.plain import as_json
from workfile_celery.sdk.polls import Item
from workfile_celery.sdk.retry import Retry
from workfile_celery.sdk.text import decode_text, text_encoding

__all__ = [
    "AS_JSON",
    "LITERAL",
    "SCHEMA_REGION",
    "SENSITIVE",
    "ActionError",
    "Connector",
    "Context",
    "File",
    "FileError",
    "FileWriter",
    "Item",
    "Numeral",
    "Numeric",
    "Region",
    "Retry",
    "UnknownOutcome",
    "as_json",
    "ascii_host",
    "decode_text",
    "did_you_mean",
    "project_folder",
    "text_encoding",
]
