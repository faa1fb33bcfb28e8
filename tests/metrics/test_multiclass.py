import polars as pl
import pytest
from sklearn import metrics as sk

from scorewatch import InputError, evaluate
from support import CLASSES, TINY_MEMORY, first, many_classes, put, same, stored, whole


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("execution", [{}, TINY_MEMORY])
def test_every_figure_equals_scikit_learns(run, weight, execution):
    frame = many_classes(4000)
    put(frame)
    run(classes=CLASSES, weight=weight, by="region", execution=execution)
    eu = frame.filter(region="eu")
    y, p = eu["label"].to_numpy(), eu.select(CLASSES.values()).to_numpy()
    predicted, by = (
        pl.Series(list(CLASSES)).gather(p.argmax(axis=1)).to_numpy(),
        {"sample_weight": weight and eu[weight].to_numpy()},
    )
    expected = {
        "accuracy": sk.accuracy_score(y, predicted, **by),
        "balanced_accuracy": sk.balanced_accuracy_score(y, predicted, **by),
        "mcc": sk.matthews_corrcoef(y, predicted, **by),
        "kappa": sk.cohen_kappa_score(y, predicted, **by),
        "log_loss": sk.log_loss(y, p, **by),
        "brier": sk.brier_score_loss(y, p, **by),
        "average_precision": sk.average_precision_score(y, p, **by),
        **dict.fromkeys(["tp", "threshold", "ks", "specificity"]),
    }
    for average, suffix in (("macro", ""), ("weighted", "_weighted")):
        figures = sk.precision_recall_fscore_support(y, predicted, average=average, **by)
        expected |= {name + suffix: value for name, value in zip(("precision", "recall", "f1"), figures)}
        expected["roc_auc" + suffix] = sk.roc_auc_score(y, p, multi_class="ovr", average=average, **by)
    if not weight:
        expected["roc_auc_ovo"] = sk.roc_auc_score(y, p, multi_class="ovo")
    same(first(stored(), slice_value="eu"), expected)
    same(
        first(stored("class_metrics"), slice_value="eu", position=2),
        {"class": "c", "roc_auc": sk.roc_auc_score(y == "c", p[:, 2], **by)},
    )
    same(
        first(stored("confusion"), slice_value="eu", actual="b", predicted="d"),
        {"weight": sk.confusion_matrix(y, predicted, **by)[1, 3]},
    )


def test_an_absent_class_is_null_and_named(run):
    frame = many_classes().filter(pl.col("label") != "d")
    put(frame)
    run(classes=CLASSES)
    same(first(stored("class_metrics"), position=3), {"support": 0, "roc_auc": None, "recall": None})
    aucs = [sk.roc_auc_score(frame["label"] == name, frame[f"p_{name}"]) for name in "abc"]
    same(whole(), {"roc_auc": sum(aucs) / 3})
    assert "absent: d" in whole()["note"]


def test_the_first_class_wins_a_tie():
    frame = pl.DataFrame({"label": ["b"], "p_a": [0.1], "p_b": [0.4], "p_c": [0.4], "p_d": [0.1]})
    same(first(evaluate(frame, classes=CLASSES)), {"accuracy": 1})


def test_probabilities_that_do_not_sum_to_one_are_reported_not_rescaled():
    frame = many_classes()
    halved = first(evaluate(frame.with_columns(pl.col("^p_.*$") / 2), classes=CLASSES))
    same(halved, {"log_loss": first(evaluate(frame, classes=CLASSES))["log_loss"] + 0.6931471805599453})
    assert "do not sum to 1" in halved["note"]


def test_a_label_outside_the_classes_is_refused():
    with pytest.raises(InputError, match=r"'e'.*`classes`"):
        evaluate(many_classes().with_columns(pl.col("label").replace("a", "e")), classes=CLASSES)


def test_raw_scores_rank_alike_and_have_no_losses():
    frame = many_classes()
    before = first(evaluate(frame, classes=CLASSES))
    logits = frame.with_columns(pl.col(CLASSES.values()).log())
    expected = {name: before[name] for name in ("accuracy", "roc_auc", "roc_auc_ovo")}
    same(first(evaluate(logits, classes=CLASSES, score_type="raw")), expected | {"log_loss": None, "brier": None})
