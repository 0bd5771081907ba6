from decimal import Decimal

import pytest

from workfile_celery.errors import WorkfileError
from workfile_celery.notifications.model import Body
from workfile_celery.notifications.rendering import render
from workfile_celery.sdk.plain import to_plain

PRICE, FEE = Decimal("19.90"), Decimal("2.50")
DATA = to_plain(
    {
        "price": PRICE,
        "fee": FEE,
        "both": [PRICE, FEE],
        "lines": [{"sum": PRICE}, {"sum": FEE}, {}],
        "text": "19.90",
        "large": Decimal("12345678901234567.89"),
    }
)


@pytest.mark.parametrize(
    ("source", "written"),
    [
        ("{{ price }}", "19.90"),
        ("{{ price | times: 3 }}", "59.70"),
        ("{{ 3 | times: price | minus: fee }}", "57.20"),
        ("{{ price | times: 0.19 | round: 2 }}", "3.78"),
        ("{{ fee | round }} {{ fee | ceil }} {{ fee | floor }} {{ 0 | minus: fee | abs }}", "3 3 2 2.50"),
        ("{{ large | plus: 0.01 }}", "12345678901234567.90"),
        ("{{ price | divided_by: 2 }} {{ price | modulo: 3 }}", "9.95 1.90"),
        ("{{ fee | at_least: 5 }} {{ price | at_most: 100 }}", "5 19.90"),
        ("{{ both | sum }} {{ lines | sum: 'sum' }}", "22.40 22.40"),
        ("{{ both | sort | join: ' ' }}", "2.50 19.90"),
        ("{% if price > fee and price > 9.5 and price <= 20 %}yes{% endif %}", "yes"),
        ("{% if price == 19.9 and price != 'free' and price != nil %}yes{% endif %}", "yes"),
        ("{{ price | replace: '.', ',' }} {{ both | json }}", '19,90 ["19.90", "2.50"]'),
        ("{{ text | times: 3 }} {{ 7 | divided_by: 2 }}", "59.7 3"),
    ],
)
def test_a_decimal_stays_exact(source, written):
    assert render(Body(text=source), "sms", DATA).text == written
    assert render(Body(html=source), "in_app", DATA).html == written.replace('"', "&#34;")


@pytest.mark.parametrize(
    ("source", "cause"), [("{{ price | divided_by: 0 }}", "by zero"), ("{{ price | plus: 'x' }}", "1234.50")]
)
def test_arithmetic_that_has_no_answer_is_refused(source, cause):
    with pytest.raises(WorkfileError, match=cause):
        render(Body(text=source), "sms", DATA)
