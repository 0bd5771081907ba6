from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workfile_celery.plan import times


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("2026-01-01T09:00:00Z", "2026-01-01T09:00:00Z"),
        ("2026-01-01t09:00:00.000z", "2026-01-01T09:00:00Z"),
        ("2026-01-01 00:30:00.250+01:00", "2025-12-31T23:30:00.25Z"),
        ("2026-01-01T00:00:10.123456789-00:00", "2026-01-01T00:00:10.123456Z"),
        ("0001-01-01T00:00:00Z", "0001-01-01T00:00:00Z"),
    ],
)
def test_a_timestamp_is_written_in_utc_without_a_zero_fraction(written, canonical):
    assert times.format_timestamp(times.parse_timestamp(written)) == canonical


@pytest.mark.parametrize(
    "text",
    [
        *(
            "2026-01-01",
            "2026-01-01T09:00:00",
            "2026-01-01T09:00Z",
            "20260101T090000Z",
            "2026-02-30T09:00:00Z",
        ),
        *("2026-01-01T24:00:01Z", "2026-01-01T09:00:00+0100", "2026-01-01T09:00:00+24:00"),
        *("2026-01-01T09:00:00Z\n", "\u0662026-01-01T09:00:00Z", "0001-01-01T00:00:00+01:00"),
    ],
)
def test_anything_else_is_refused_without_being_quoted(text):
    with pytest.raises(ValueError, match="RFC 3339") as refusal:
        times.parse_timestamp(text)
    assert text not in str(refusal.value)


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        *(("250ms", "PT0.25S"), ("30s", "PT30S"), ("1h30m", "PT1H30M"), ("7d", "P7D"), ("0s", "PT0S")),
        *(("1m5ms", "PT1M0.005S"), ("1.5h", "PT1H30M"), ("36h", "P1DT12H"), ("-90s", "-PT1M30S")),
        *(("P2W", "P14D"), ("PT100S", "PT1M40S"), ("P1DT0.000001S", "P1DT0.000001S"), ("-0s", "PT0S")),
    ],
)
def test_a_duration_is_written_as_iso_8601(written, canonical):
    assert times.format_duration(times.parse_duration(written)) == canonical


@pytest.mark.parametrize(
    "text", ["", "5", "s", "1m1h", "1 s", "P", "PT", "P1DT", "P1M", "P1Y", "--1s", "1s\n"]
)
def test_a_malformed_duration_is_refused(text):
    with pytest.raises(ValueError, match="ISO 8601"):
        times.parse_duration(text)


def test_a_duration_that_cannot_be_held_is_refused():
    with pytest.raises(ValueError, match="too long"):
        times.parse_duration("9" * 18 + "d")


@given(st.timedeltas(min_value=-timedelta(days=999_999_999)), st.datetimes(timezones=st.just(UTC)))
def test_the_canonical_forms_read_back_exactly(span, moment):
    assert times.parse_duration(times.format_duration(span)) == span
    assert times.parse_timestamp(times.format_timestamp(moment)) == moment


def test_milliseconds_round_up_so_that_no_wait_ends_early():
    assert [times.to_ms(timedelta(microseconds=us)) for us in (0, 1, 1000, 1001)] == [0, 1, 1, 2]
    assert times.epoch_ms(datetime(1970, 1, 1, 0, 0, 1, 1, UTC)) == 1001
    assert times.timestamp_at(1500) == "1970-01-01T00:00:01.5Z"
