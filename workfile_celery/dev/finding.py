"""Telling a project's workflow files from its other YAML and JSON."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from workfile_celery.formats.files import Unreadable, read_bounded
from workfile_celery.formats.text import UndecodableText, decode_text
from workfile_celery.formats.yaml import strict_json
from workfile_celery.plan.values import Fault

SUFFIXES: Final = (".yaml", ".yml", ".json")
# Every format has one of these at its top.
_MARKS: Final = ("steps", "states", "do")
_MARK: Final = rf"[\"']?(?:{'|'.join(_MARKS)})[\"']?\s*:"
_OTHERS_FOLDERS: Final = ("node_modules", "__pycache__", "site-packages")


def is_passed_over(name: str) -> bool:
    return name.startswith(".") or name in _OTHERS_FOLDERS


def data_files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = sorted(name for name in subfolders if not is_passed_over(name))
            for name in sorted(names):
                stem, suffix = os.path.splitext(name.lower())  # noqa: PTH122
                if suffix in SUFFIXES and not is_passed_over(name) and not stem.endswith(".test"):
                    yield Path(folder, name)


def looks_like_a_workflow(path: Path, limit_bytes: int) -> bool:
    """It goes by the text where it can, so that a workflow with a syntax error still counts as one."""
    try:
        text = decode_text(read_bounded(path, limit_bytes, regular_only=True))
    except (Unreadable, UndecodableText):
        return False
    if not text.lstrip().startswith("{"):
        return re.search(f"^{_MARK}", text, re.MULTILINE) is not None
    try:
        return not set(_MARKS).isdisjoint(strict_json(text))
    except (ValueError, RecursionError, Fault):
        return re.search(rf"[{{,]\s*{_MARK}", text) is not None
