"""The settings that name dimensions, and their budgets."""

import random
from contextlib import suppress

import pytest

from engine.rules import RuleBook
from loopsight.config import configure
from loopsight.config.settings import UsageError
from tests.service import run


def from_file(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    return configure.load({"config": tmp_path / "config.yaml"}, {}, ())


def test_flags_variables_and_files_say_the_same(tmp_path):
    flags = {"dimensions": ["tenant=app.tenant"], "dimension_budget_usd": ["tenant=50", "tenant:eu:a=b=200"]}
    variables = {f"LOOPSIGHT_{name.upper()}": ", ".join(entries) for name, entries in flags.items()}
    for settings in (
        configure.load(flags, {}, ()),
        configure.load({}, variables, ("rules",)),
        from_file(
            tmp_path, "dimensions: {tenant: app.tenant}\ndimension_budget_usd: {tenant: {'*': 50, 'eu:a=b': 200}}"
        ),
        from_file(
            tmp_path, "dimensions: [tenant: app.tenant]\ndimension_budget_usd: [tenant: 50, 'tenant:eu:a=b=200']"
        ),
    ):
        book = RuleBook()
        book.replace(settings.rules, {}, {})
        assert [book.dimension_budgets("tenant", value) for value in ("x", "eu:a=b")] == [(50, None), (200, None)]
        assert settings.history.attributes["tenant"] == ("app.tenant",)


def test_a_dimension_may_have_several_attributes_or_be_named_after_its_one(tmp_path):
    attributes = from_file(tmp_path, "dimensions: {tenant: [a, b], user.id: , version: build}").history.attributes
    assert [attributes[name] for name in ("tenant", "user.id", "version")] == [("a", "b"), ("user.id",), ("build",)]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("dimensions: =app.tenant", "is not KEY or NAME=KEY"),
        ("dimensions: tenant=", "is not KEY or NAME=KEY"),
        ("dimensions: a=b=c", "is not KEY or NAME=KEY"),
        ("dimensions: a b=c", "is not up to 64 letters"),
        ("dimensions: {a: {b: c}}", "expected a list"),
        *((f"dimensions: {name}=x", "means something else") for name in ("service", "day", "since", "severity")),
        ("dimensions: a,b,c,d,e,f,g,h,i,j,k", "at most 10"),
        ("dimension_budget_usd: {tenant: 5}", "'tenant', which is not a dimension: add it with --dimensions"),
        *(
            (f"dimension_budget_tokens: {entry}", "dimension_budget_tokens: .* is not NAME=AMOUNT")
            for entry in ("50", "version=0", "version=nan", "version=inf", "version=$5", "version=1=5", "{version: }")
        ),
        ("dimension_budget_usd: version=1,version=2", "'version' is given twice"),
        ("services: {shop: {dimension_budget_usd: version=1}}", "set it at the top level"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, text, error):
    with pytest.raises(UsageError, match=error):
        from_file(tmp_path, text)


def test_any_text_is_taken_or_refused_in_words():
    chance = random.Random(1)
    for _ in range(1000):
        text = "".join(chance.choices(["version", "=", ":", ",", " ", "5", "-", "*", "é"], k=chance.randint(1, 6)))
        with suppress(UsageError):
            settings = configure.load({chance.choice(["dimensions", "dimension_budget_usd"]): [text]}, {}, ())
            assert all(settings.history.attributes)
            assert settings.rules.budgeted_dimensions <= {"version"}


def test_analyze_takes_dimensions_for_its_budgets(tmp_path):
    flags = ("analyze", tmp_path / "missing", "--dimension-budget-usd", "tenant=5")
    assert "is not a dimension" in run(*flags).stderr
    assert "missing" in run(*flags, "--dimensions", "tenant=app.tenant").stderr
