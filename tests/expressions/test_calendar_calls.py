from datetime import UTC, date, datetime

import pytest

from tests.support.expressions import ENV, VALUES, faults, run
from workfile_celery.expressions.checker import check_expression
from workfile_celery.plan.typed import to_python, typed
from workfile_celery.plan.values import Fault


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("timestamp(format_time(at + 12h, '%Y-%m-%dT00:00:00%z', 'Europe/Berlin'))", "2025-12-31T23:00:00Z"),
        ("timestamp('2026-01-31 09:00 +0100')", "2026-01-31T08:00:00Z"),
        (
            "local_time(next_business_day(date(at, 'UTC'), ['2026-01-02']), '09:00', 'UTC')",
            "2026-01-05T09:00:00Z",
        ),
        ("start_of_day(j.at, 'Asia/Tokyo')", "2025-12-31T15:00:00Z"),
        ("start_of_day(json('2026-01-01'), 'Asia/Tokyo')", "2025-12-31T15:00:00Z"),
        ("format_time(json('2026-01-01'), '%a %-d %b')", "Thu 1 Jan"),
        ("add_months(json('2026-01-31'), 1)", date(2026, 2, 28)),
        ("date(at, 'America/Lima')", date(2025, 12, 31)),
    ],
)
def test_results(text, result):
    assert to_python(run(text)) == result


def test_a_datetime_from_python_stays_one():
    given = VALUES | {"at": typed(datetime(2026, 3, 28, 8, tzinfo=UTC))}
    assert to_python(run("add_days(at, 1, 'Europe/Berlin')", given)) == datetime(2026, 3, 29, 7, tzinfo=UTC)


def test_a_date_is_not_moved_into_a_zone():
    with pytest.raises(Fault, match="needs a timestamp"):
        run("format_time(json('2026-01-01'), '%F', 'America/Lima')")


@pytest.mark.parametrize(
    ("text", "code", "culprit", "help"),
    [
        ("start_of_day(at, 'Europe/Berln')", "structure", "'Europe/Berln'", "Europe/Berlin"),
        ("add_months(at, 1, 'Asia/Tokio')", "structure", "'Asia/Tokio'", "Asia/Tokyo"),
        ("local_time('2026-01-01', '9am', 'UTC')", "structure", "'9am'", ""),
        ("add_months(at, 1)", "type", "at", "add_months(timestamp, count, zone)"),
        ("next_business_day(at, [])", "type", "at", "date(timestamp, zone)"),
        ("next_business_day('2026-01-01', ['2026-02-30'])", "type", "'2026-02-30'", ""),
        ("next_business_day('2026-01-01', [], ['frri'])", "type", "'frri'", "fri"),
        ("timestamp('2026-01-31 09:00 CST')", "type", "'2026-01-31 09:00 CST'", ""),
    ],
)
def test_validation_finds_a_bad_argument(text, code, culprit, help):
    checked = check_expression(text, ENV)
    assert faults(checked, text) == [(code, culprit)]
    assert help in (checked.problems[0].help or "")
