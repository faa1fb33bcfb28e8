"""What each row's probability costs."""

import numpy as np

from scorewatch.arrays import Array

EPSILON = np.finfo(np.float64).eps


def log_loss(true_class_probability: Array) -> Array:
    """Overwrites its argument."""
    loss = true_class_probability
    loss.clip(EPSILON, 1 - EPSILON, out=loss)
    np.negative(np.log(loss, out=loss), out=loss)
    return loss


def two_class_losses(score: Array, positive: Array) -> dict[str, Array]:
    """Each row's log loss and Brier score."""
    # The probability of the true class, by arithmetic: `where` stalls on unpredictable labels.
    true = (~positive).astype(float)
    true -= score if score.min() >= 0 and score.max() <= 1 else np.clip(score, 0, 1)
    return {"log_loss": log_loss(np.abs(true, out=true)), "brier": squared_error(score, positive)}


def squared_error(score: Array, positive: Array) -> Array:
    """Each row's squared distance from its label."""
    error = positive.astype(float)
    error -= score
    error *= error
    return error


def multiclass_losses(scores: list[Array], label: Array) -> dict[str, Array]:
    """Each row's log loss and Brier score, from each class's probabilities."""
    true, brier = np.zeros((2, len(label)))
    for number, score in enumerate(scores):
        is_label = label == number
        true += score * is_label
        brier += squared_error(score, is_label)
    return {"log_loss": log_loss(true), "brier": brier}
