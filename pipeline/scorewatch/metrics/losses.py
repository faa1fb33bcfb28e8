"""What each row's probability costs."""

import numpy as np

from scorewatch.rows import Array

EPSILON = np.finfo(np.float64).eps


def log_loss(true_class_probability: Array) -> Array:
    loss = np.clip(true_class_probability, EPSILON, 1 - EPSILON)
    return np.negative(np.log(loss, out=loss), out=loss)  # type: ignore[no-any-return]


def two_class_losses(score: Array, positive: Array) -> dict[str, Array]:
    # Arithmetic in place of `where`, which stalls on unpredictable labels.
    sign = positive.view(np.int8) * np.int8(2) - np.int8(1)
    error = score - positive
    return {"log_loss": log_loss(score * sign + ~positive), "brier": np.square(error, out=error)}


def multiclass_losses(scores: list[Array], label: Array) -> dict[str, Array]:
    true, brier = np.zeros((2, len(label)))
    for number, score in enumerate(scores):
        is_label = label == number
        true += score * is_label
        brier += np.square(score - is_label)
    return {"log_loss": log_loss(true), "brier": brier}
