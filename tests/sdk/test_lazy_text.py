"""Django's lazy strings, which Celery sends as text."""

from django.utils.text import format_lazy

from workfile_celery.sdk.plain import to_plain


def test_a_lazy_string_is_its_text():
    plain = to_plain({"subject": [format_lazy("Order {}", 7)]})
    assert (plain, type(plain["subject"][0])) == ({"subject": ["Order 7"]}, str)
