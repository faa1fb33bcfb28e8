"""Our buffer conversions, against PyArrow's own."""

import numpy as np
import pyarrow as pa
import pytest

from scorewatch.arrow import to_arrow, to_numpy, to_sheet
from scorewatch.sheets import Coded, stacked


@pytest.mark.parametrize("kind", ["bool", "int8", "uint16", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("null_share", [0, 0.3, 1])
def test_sliced_chunks_with_nulls(kind, null_share):
    rng = np.random.default_rng(0)
    array = pa.array(rng.integers(0, 3, 100).astype(kind), mask=rng.random(100) < null_share)
    for cuts in ([(0, 100)], [(3, 50)], [(13, 0), (9, 7), (16, 33)], []):
        column = pa.chunked_array([array.slice(*cut) for cut in cuts], array.type)
        expected = np.array(column.to_pylist(), float)
        np.testing.assert_array_equal(to_numpy(column, np.float64, np.nan), expected)


@pytest.mark.parametrize("values", [["b", "a"], ["é", None, "", "é", None], [None]])
def test_text_survives_the_way_there_and_back(values):
    column = Coded(np.random.default_rng(0).integers(0, len(values), 50), values)
    array = to_arrow(column)
    array.validate(full=True)
    assert array.to_pylist() == column.tolist()
    twice = stacked([to_sheet(pa.table({"text": array})), {"text": column}])
    assert twice["text"].tolist() == 2 * column.tolist()


def test_nan_is_null_whatever_the_type():
    figures = np.array([1, np.nan, 0])
    assert to_arrow(figures).to_pylist() == to_arrow(figures, pa.int64()).to_pylist() == [1, None, 0]
    assert to_arrow(figures, pa.bool_()).to_pylist() == [True, None, False]
