import pytest

from tests.support.expressions import ENV, evaluate, faults
from workfile_celery.expressions.checker import check_string, check_template, coerce
from workfile_celery.plan import types
from workfile_celery.plan.values import Fault


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("no tags }} here", "no tags }} here"),
        ("{{ xs }}", [3, 1, 2]),
        ("{{maybe}}", None),
        ("{{ {a: {b: 1}}}}", {"a": {"b": 1}}),
        (" {{ n }}", " 3"),
        ("{{ n }}{{ n }}", "33"),
        ("{{ yes }} {{ ratio }} {{ 4 / 2 }} {{ span }} {{ j.xs }}", "true 1.5 2 PT1H [1,2]"),
        ("{{ '{{' }} n {{ '}}' }}", "{{ n }}"),
        ('{"n":{{ n }}}', '{"n":3}'),
        ("it's {{ \"Ada's\" }}", "it's Ada's"),
        ("costs ${{ n }}", "costs $3"),
    ],
)
def test_a_string_is_a_literal_a_value_or_an_interpolation(text, value):
    checked = check_string(text, ENV)
    assert (checked.problems, evaluate(checked.expr)) == ((), value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a {{ maybe }} {{ xs }} {{ 1 + }} {{ nope }}", ["maybe", "xs", "+", "nope"]),
        ("{{ nope }} and {{ n", ["nope", "{{"]),
        ("{{ n } and {{ n }}", ["}"]),
        ("{{#if yes}}a{{/if}}", ["{{#if yes}}"]),
        ("{{ n }}" * 10_001, ["{{"]),
    ],
    ids=lambda text: str(text)[:30],
)
def test_every_faulty_part_of_an_interpolation_is_reported(text, expected):
    assert [place for _, place in faults(check_string(text, ENV), text)] == expected


def test_a_json_null_in_text_faults():
    with pytest.raises(Fault, match="Null"):
        evaluate(check_string("a {{ j.nothing }}", ENV).expr)


def test_data_is_never_evaluated():
    assert evaluate(check_template("<{{ s }}>", ENV).expr, {"s": "{{ n }}"}) == "<{{ n }}>"


def test_a_dollar_before_a_whole_expression_is_a_warning_until_it_breaks_a_type():
    checked = check_string("${{ n }}", ENV)
    assert (faults(checked, "${{ n }}"), evaluate(checked.expr)) == ([("warning.dollar_sign", "${{")], "$3")
    (problem,) = coerce(checked, types.INT).problems
    assert (problem.code, "`$`" in problem.message) == ("document.type", True)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("", ""),
        ("{{ n }}", "3"),
        ("{{#if other != null}}{{ other }}{{/if}}{{#if !yes}}no{{/if}}", "2"),
        ("{{ #if other == null }}none{{ else }}{{ other + 1 }}{{ /if }}", "3"),
        (
            "{{#each users as u}}{{ u.name }}{{#if u.email != null}} {{ u.email }}{{/if}}\n{{/each}}",
            "Bo\nAda a@example.com\n",
        ),
        ("{{#each [1, 2] as a}}{{#each j.xs as b}}{{ a * b }}{{/each}};{{/each}}", "12;24;"),
        ("{{#each [' as x'] as a}}{{ a }}{{/each}}{{#each [] as a}}{{ a }}{{/each}}", " as x"),
    ],
)
def test_a_template_is_always_a_string(text, value):
    checked = check_template(text, ENV)
    assert (checked.problems, checked.type, evaluate(checked.expr)) == ((), types.STRING, value)


def test_escaping_covers_values_once_and_leaves_the_template_alone():
    checked = check_template("<b>{{#each [s] as x}}<i>{{ x }}{{/each}}{{ j }}", ENV, escape_html=True)
    written = evaluate(checked.expr, {"s": "<'&", "j": [">"]})
    assert written == "<b><i>&lt;&#x27;&amp;[&quot;&gt;&quot;]"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{#if n}}{{ nope }}{{/if}}", [("type", "n"), ("reference", "nope")]),
        ("{{#if maybe != null}}{{else}}{{ maybe }}{{/if}}", [("type", "maybe")]),
        ("{{#each n as x}}{{ x.a }}{{/each}}", [("type", "n")]),
        ("{{#each xs as x}}{{/each}}{{ x }}", [("reference", "x")]),
        (
            "{{#each xs as s}}{{/each}}{{#each xs as run}}{{/each}}",
            [("structure", "s"), ("structure", "run")],
        ),
        ("{{#each xs}}{{ x }}{{/each}}", [("syntax", "{{#each xs}}")]),
        ("{{#if yes}}a", [("syntax", "{{#if yes}}")]),
        ("{{#if yes}}{{/each}}", [("syntax", "{{/each}}")]),
        ("{{#if yes}}{{else}}{{ else }}{{/if}}", [("syntax", "{{ else }}")]),
        ("{{#if yes}}{{else if yes}}{{/if}}", [("syntax", "{{else if yes}}")]),
        ("{{#unless yes}}{{/unless}}", [("syntax", "{{#unless yes}}")]),
        ("{{#if yes}}" * 2000 + "{{/if}}" * 2000, [("syntax", "{{#if yes}}")]),
    ],
    ids=lambda text: str(text)[:30],
)
def test_a_faulty_block_is_reported_once(text, expected):
    assert faults(check_template(text, ENV), text) == expected
