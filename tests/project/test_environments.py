"""Limits, retention and a connection's limits that come from variables and files."""

import pytest

from workfile_celery.errors import WorkfileError
from workfile_celery.plan.limits import Limits
from workfile_celery.project.connection_limits import ConnectionLimits, Rate

CONFIG = """
[limits]
backlog = { env = "BACKLOG" }
jumps = 7
[retention]
ended = { file = "ended.txt" }
"""


@pytest.mark.parametrize("text", ["20000", "20_000", " 20000\r\n", "+20000", "020000"])
def test_a_limit_is_read_as_people_type_it(make_project, monkeypatch, text):
    monkeypatch.setenv("BACKLOG", text)
    assert make_project(CONFIG).stated_limits() == Limits(backlog=20_000, jumps=7)


@pytest.mark.parametrize("saved", [b"2d", b"2d\n", b"\xef\xbb\xbf2d\r\n", "P2D\r\n".encode("utf-16")])
def test_a_retention_is_read_from_a_file_however_it_was_saved(make_project, saved):
    assert make_project(CONFIG, {"ended.txt": saved}).stated_retention.ended_ms == 2 * 86_400_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "limits.backlog needs the variable BACKLOG, which is not set."),
        ("", "limits.backlog needs the variable BACKLOG, which is empty."),
        *(
            (bad, "limits.backlog, from the variable BACKLOG, must be a positive integer.")
            for bad in ("many", "0", "-1", "1.5", "true", "20,000", "9" * 30, "9" * 5000)
        ),
    ],
)
def test_a_limit_that_cannot_be_read_is_refused_only_where_it_is_needed(
    make_project, monkeypatch, text, cause
):
    if text is not None:
        monkeypatch.setenv("BACKLOG", text)
    project = make_project(CONFIG)
    assert project.limits == project.stated_limits("value_bytes") == Limits(jumps=7)
    assert project.stated_limits(stored=Limits(backlog=3, jumps=4)) == Limits(backlog=3, jumps=7)
    with pytest.raises(WorkfileError) as caught:
        project.stated_limits()
    assert caught.value.code == "project.variable"
    assert caught.value.message.endswith(f"workfile.toml:3: {cause}")


@pytest.mark.parametrize(
    ("files", "cause"), [({}, "needs the file"), ({"ended.txt": "30"}, "not a duration")]
)
def test_a_retention_that_cannot_be_read_is_never_stated(make_project, files, cause):
    with pytest.raises(WorkfileError, match=rf"workfile\.toml:6: retention\.ended.* {cause}"):
        _ = make_project(CONFIG, files).stated_retention


def test_a_connections_limits_are_read_when_it_is_used(make_project, monkeypatch):
    project = make_project(
        '[connections.crm]\nconnector = "log"\nrate_limit = {env = "RATE"}\nconcurrency = {env = "SLOTS"}'
    )
    monkeypatch.setenv("SLOTS", "4")
    assert [each.name for each in project.catalog.connections()] == ["crm"]
    with pytest.raises(WorkfileError, match="rate_limit needs the variable RATE") as caught:
        project.open_connection("log", "crm")
    assert caught.value.code == "deployment.connection"
    monkeypatch.setenv("RATE", "100/m\n")
    assert project.open_connection("log", "crm").limits == ConnectionLimits("crm", 4, Rate(100, 60_000))
