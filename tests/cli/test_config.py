from pathlib import Path

import pytest

from scorewatch import UsageError
from scorewatch.config.load import load


def loaded(text, **flags):
    Path("home").mkdir(exist_ok=True)
    Path("home/c.toml").write_text(text, encoding="utf-8-sig")
    return load("home/c.toml", **flags)


def test_models_inherit_and_flags_outrank_the_file():
    text = 'input = "p"\nthreshold = 0.2\n[columns]\nlabel = "y"\n[models.fraud]\nthreshold = 0.8\ncolumns.score = "p"'
    config = loaded(text)
    assert (config.input, config.output) == ("home/p", "home/results")
    assert (config.of("fraud").cutoff, config.of("other").cutoff) == (0.8, 0.2)
    assert (config.of("fraud").columns.label, config.of("fraud").columns.score) == ("y", "p")
    for overridden in (loaded(text, threshold=0.6, by=["a,b"]), load(config, threshold=0.6, by=["a,b"])):
        assert (overridden.of("fraud").cutoff, overridden.of("fraud").slicings) == (0.6, [(), ("a", "b")])


def test_only_settings_that_change_results_change_their_id():
    assert loaded('slices = ["a", "b"]').id == loaded('slices = ["b", "a"]\nthreshold = 0.5\nperiods = ["week"]').id
    assert loaded("").id != loaded("threshold = 0.4").id


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("treshold = 1", "'treshold'.*'threshold'"),
        ("[columns]\nlable = 'y'", "columns.*'lable'.*'label'"),
        ("[[gates]]\nmetric = 'f1'\nminimum = 1", "'minimum'.*'min"),
        ("[drift]\nbaseline = { form = 2026-01-01, to = 2026-01-02 }", "'form'.*'from'"),
        ("[models.m]\ntreshold = 1", r"\[models.m\].*'threshold'"),
        ("[columns]\nthreshold = 0.2", "top of the file"),
        ("label = 'y'", r"under \[columns\]"),
        ("threshold = 50", "outside 0..1"),
        ("threshold = nan", "finite"),
        ("threshold = 0,5", "not valid TOML"),
        ("slices = 'region'", "slices"),
        ("timezone = 'Paris'", "unknown timezone"),
        ("[execution]\nmemory_limit = 'lots'", "2GB"),
        ("[edges]\namount = [5, 1]", "rising"),
        ("[[gates]]\nmetric = 'f1'", "min"),
        ("models = 3", "models.NAME"),
        ("slices = ['amount']\n[edges]\namout = [1]", "'amout'.*'amount'"),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(UsageError, match=words):
        loaded(text)


@pytest.mark.parametrize("text", ["filter = 'x'", "exclude = 1", "[columns]\nregion = 'r'", "[alerts]\nslack = 'x'"])
def test_no_key_is_suggested_that_is_not_much_like_the_mistake(text):
    with pytest.raises(UsageError, match="unknown key") as caught:
        loaded(text)
    assert "nearest" not in str(caught.value)
