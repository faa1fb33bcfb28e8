import pytest

import scorewatch
from scorewatch import demo


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def demo_home(tmp_path_factory):
    """The demo's folder after one run. Tests that use it must not change it."""
    home = tmp_path_factory.mktemp("demo")
    assert scorewatch.run(demo.write(home)).ok
    return home


@pytest.fixture
def run():
    def nightly(**settings):
        return scorewatch.run({"input": "predictions"}, **settings)

    return nightly
