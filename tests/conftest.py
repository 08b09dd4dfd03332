import pytest


@pytest.fixture(autouse=True)
def isolated_folders(tmp_path_factory, monkeypatch):
    """No test reads the user's data or cache, or leaves a runs folder behind."""
    monkeypatch.setenv("METADERM_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("METADERM_DATA", str(tmp_path_factory.mktemp("data")))
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
