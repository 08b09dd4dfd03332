import re
from pathlib import Path

import pytest

from metaderm.config.settings import flatten
from metaderm.learners.method import resolve_method

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "learner",
    ["reptile", "protonet", "finetune", "fomaml", "mixture", "logistic", "lda", "feat", "relation", "frn"],
)
def test_every_setting_is_documented(learner):
    text, method = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8"), resolve_method(learner)
    assert [name for name in method.settings | flatten(method.run_settings) if name not in text] == []
