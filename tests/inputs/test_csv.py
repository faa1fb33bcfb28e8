import gzip
from pathlib import Path

import pytest

from scorewatch import InputError, evaluate
from scorewatch.config.settings import Columns
from scorewatch.inputs.discover import discover
from scorewatch.inputs.values import typed
from support import same_frames

CLEAN = "label,score,shop\n1,0.9,007\n0,0.25,7\n,0.5,NA\n1,,7\n0,0.75,NA\n"
HEADER, *ROWS = CLEAN.splitlines()
NAMED_ROWS = [f'"{number}",{row}' for number, row in enumerate(ROWS, 1)]  # as R writes them


def evaluated(text, encoding="utf-8", **settings):
    Path("p.csv").write_bytes(text.encode(encoding))
    return evaluate("p.csv", by="shop", **settings)


def test_cells_stay_text_and_blanks_are_null():
    got = evaluated(CLEAN)
    assert got["slice_value"].to_list() == ["all", "007", "7", "NA"]
    assert got["n", "n_unlabelled", "n_invalid", "roc_auc"].row(0) == (3, 1, 1, 1.0)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        ("Scores\n" + CLEAN).replace("\n", "\r"),
        CLEAN.replace(",", ", ").replace("label", "Label"),
        "Exported predictions\n\n" + CLEAN + ",,\n\n",
        CLEAN.replace("\n1,", "\nTRUE,").replace("\n0,", "\nFALSE,").replace("\n,", "\nNA,"),
        CLEAN.replace("0.9", "90%").replace("0.25", "25.0 %"),
        CLEAN.replace("\n,", "\nNone,"),
        CLEAN.replace("\n", ",\n").replace("shop,", "shop"),
        '"",' + "\n".join([HEADER, *NAMED_ROWS, ""]),
        "\n".join([HEADER, *NAMED_ROWS, ""]),
        CLEAN.replace("\n1,", "\n1.0,").replace(",,", ",#N/A,"),
    ],
)
def test_as_people_save_it(saved):
    same_frames(evaluated(saved), evaluated(CLEAN))


@pytest.mark.parametrize(
    ("saved", "encoding", "words"),
    [
        (CLEAN, "utf-16", "UTF-8"),
        (CLEAN + "1,0.5,café\n", "cp1252", "UTF-8"),
        (CLEAN + "1,0.5,a,b\n", "utf-8", "as many cells"),
        ('label,score,shop\n1,"1,234",a\n', "utf-8", "'1,234'.*not a number"),
        (CLEAN + CLEAN, "utf-8", "repeats its header"),
        ("label,score,shop\n1,0,9,a\n0,0,2,a\n1,0,7,a\n", "utf-8", "as many cells"),
        ("", "utf-8", "empty"),
    ],
)
def test_what_is_ambiguous_is_refused(saved, encoding, words):
    with pytest.raises(InputError, match=words):
        evaluated(saved, encoding, score_type="raw")


def test_a_no_break_space_is_a_space():
    assert evaluated("label,score,shop\n1,0.9,a b\n0,0.1,a\u00a0b\n")["slice_value"].to_list() == ["all", "a b"]


def test_a_gzipped_file_is_read_and_an_archive_is_named_as_such():
    Path("scores.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    same_frames(evaluate("scores.csv.gz", by="shop"), evaluated(CLEAN))
    Path("scores.csv.zip").write_bytes(b"PK")
    with pytest.raises(InputError, match="Unpack it"):
        evaluate("scores.csv.zip")


@pytest.mark.parametrize(("positive", "negative"), [("fraud", "none"), ("None", "mild"), ("NA", "EU")])
def test_a_class_may_be_named_like_a_missing_value(positive, negative):
    text = f"label,score,shop\n{positive},0.9,a\n{negative},0.8,a\n{negative},0.1,a\nnull,0.5,a\n"
    assert evaluated(text, positive_label=positive)["tp", "fp", "tn", "n_unlabelled"].row(0) == (1, 1, 1, 1)


def test_numbers_are_typed_on_request_and_codes_stay_text():
    Path("p.csv").write_text(f"count,share,flag,shop,long,blank\n1,29%,TRUE,007,{2**70},\nNA,0.5,false,7,1,\n")
    [source] = discover("p.csv", Columns())
    [table] = source.read(dict.fromkeys(source.columns(), False), 10)
    assert {name: typed(table, name).to_pylist() for name in table.column_names} == {
        "count": [1, None],
        "share": [0.29, 0.5],
        "flag": [True, False],
        "shop": ["007", "7"],
        "long": [str(2**70), "1"],
        "blank": [None, None],
    }
