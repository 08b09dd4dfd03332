import re
from pathlib import Path

import pytest

from metaderm.config.settings import flatten
from metaderm.learners.method import resolve_method

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "results/README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_pages_that_the_source_names_exist():
    files = [file for folder in ("metaderm", "benchmarks") for file in (ROOT / folder).rglob("*.*")]
    texts = [file.read_text("utf-8") for file in files if file.suffix in (".py", ".toml", ".jinja")]
    pages = {page for text in texts for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert pages and [page for page in pages if not (ROOT / page).exists()] == []


@pytest.mark.parametrize(
    "learner",
    ["reptile", "protonet", "finetune", "fomaml", "mixture", "logistic", "lda", "feat", "relation", "frn"],
)
def test_every_setting_is_documented(learner):
    text, method = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8"), resolve_method(learner)
    assert [name for name in method.settings | flatten(method.run_settings) if name not in text] == []
