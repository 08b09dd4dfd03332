from benchmarks.results_page import RESULTS, page


def test_the_results_page_matches_the_committed_records():
    assert "isic2018 (reduced copy)" in page()
    assert (RESULTS / "README.md").read_text(encoding="utf-8") == page()
