"""Column types that behave alike in PostgreSQL, MySQL and SQLite."""

from typing import Final

from sqlalchemy import LargeBinary, String, Text
from sqlalchemy.dialects import mysql
from sqlalchemy.types import TypeEngine

BYTES: Final = LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")


def exact_text(length: int) -> TypeEngine[str]:
    """Return text that is compared and ordered byte by byte, as Redis does."""
    in_mysql = mysql.VARCHAR(length, charset="utf8mb4", collation="utf8mb4_bin")
    return (
        String(length)
        .with_variant(Text(collation="C"), "postgresql")
        .with_variant(in_mysql, "mysql", "mariadb")
    )
