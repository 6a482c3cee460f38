import re
from pathlib import Path

import pytest

from engine.rules import RuleBook
from loopsight.config import configure
from tests.commands.settings_page import page

ROOT = Path(__file__).parents[2]


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text(encoding="utf-8") == page()


def test_the_example_config_loads(tmp_path):
    text = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    (tmp_path / "c.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    settings = configure.load({"config": tmp_path / "c.yaml"}, {}, ())
    book = RuleBook()
    book.replace(settings.rules, settings.tables.services, settings.tables.agents)
    assert book.of("nightly-batch", "crawler").budget_usd == 200


@pytest.mark.parametrize("path", [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
