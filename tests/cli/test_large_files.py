"""Every file that a command reads is streamed, or refused by its size."""

import io
import tracemalloc

import pytest

from workfile_celery.cli import lines as reading
from workfile_celery.cli.arguments import read_data
from workfile_celery.cli.lines import HistoryFile, open_lines
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.limits import Limits
from workfile_celery.project.references import Reference
from workfile_celery.project.toml import read_toml

SMALL = Limits(value_bytes=10_000)


def count_lines(name):
    with open_lines(str(name), 2**30, SMALL) as lines:
        return sum(1 for _ in lines)


READERS = {
    "data": lambda path: read_data(f"@{path}", "--inputs", SMALL),
    "lines": count_lines,
    "workfile.toml": read_toml,
    "credential": lambda path: Reference("file", str(path)).text(path.parent, "The token", "connection"),
}


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("source", ["huge", "endless"])
def test_a_huge_file_or_an_endless_device_is_refused_in_little_memory(tmp_path, reader, source):
    path = tmp_path / "given"
    if source == "endless":
        path.symlink_to("/dev/zero")
    else:
        with path.open("wb") as file:
            file.truncate(2**32)

    def refused():
        with pytest.raises(WorkfileError, match=r"(larger|longer) than \d+"):
            READERS[reader](path)

    refused()
    assert peak_bytes(refused) < (200_000 if source == "huge" else 5_000_000)


@pytest.mark.parametrize("source", ["file", "-"])
def test_lines_are_not_held_together(tmp_path, monkeypatch, source):
    (path := tmp_path / "events.jsonl").write_text(('"' + "x" * 1000 + '"\n') * 5000)
    counts = []
    with path.open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert peak_bytes(lambda: counts.append(count_lines(path if source == "file" else "-"))) < 500_000
    assert counts == [5000]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_each_pass_gives_the_same_lines_however_they_were_saved(monkeypatch, encoding):
    data = '{"a": "é"}\r\n\r\n\ufeff2\r3'.encode(encoding)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    with open_lines("-", 1000, SMALL) as lines:
        assert list(lines.values()) == list(lines.values()) == [(1, {"a": "é"}), (3, 2), (4, 3)]


def test_a_line_without_an_end_is_named(tmp_path):
    (path := tmp_path / "events.jsonl").write_text("1\n" + "x" * 200_000)
    with pytest.raises(WorkfileError, match=r"events\.jsonl:2: A line is longer"):
        count_lines(path)


def test_a_large_history_is_read_again_for_each_pass(tmp_path, monkeypatch):
    at = '"at": "2026-01-01T00:00:00Z"'
    ended = f'{{{at}, "type": "step_ended", "path": "a", "value": "{"x" * 1000}"}}\n'
    (path := tmp_path / "run.jsonl").write_text(f'{{{at}, "type": "run_started"}}\n{ended}' * 1000)
    with open_lines(str(path), 2**30, SMALL) as lines:
        held = list(HistoryFile(lines))
        monkeypatch.setattr(reading, "_LARGEST_TO_HOLD", 0)
        assert list(history := HistoryFile(lines)) == list(history) == held
        assert len(held) == 1000
        assert peak_bytes(lambda: sum(1 for _ in HistoryFile(lines))) < 300_000
