"""Check a batch and turn it into rows. A bad value fails the unit that it is in, and no other."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.config.settings import Settings
from scorewatch.errors import Fault
from scorewatch.inputs import packed_scores, values
from scorewatch.inputs.batches import Batch, agree, disagreement, missing_column
from scorewatch.inputs.classes import Classes
from scorewatch.inputs.coded import Coded, Text, cross
from scorewatch.inputs.decisions import Decisions
from scorewatch.inputs.features import Feature
from scorewatch.inputs.groups import GROUP_LIMIT, Slicing
from scorewatch.inputs.ids import combined, keys_of
from scorewatch.inputs.sources import Source, Wanted
from scorewatch.rows import INVALID, UNLABELLED

PROBABILITY_SLACK = 1e-6
LARGEST_WEIGHT = 1e50  # the fourth powers in MCC must stay finite
SCORE_FIX = "Name the score column with --score or under [columns]."


class BatchFailed(Exception):
    """No row of the batch can be used. Its units' faults say why."""


class Scan:
    """What one pass over a task's files looks for, and what it has found so far."""

    def __init__(
        self,
        settings: Settings,
        units: int,
        features: Sequence[str],
        keep_ids: bool,
        with_partitions: bool = False,
    ) -> None:
        self.settings, self.units = settings, units
        self.with_ids = keep_ids or settings.drop_duplicates
        self.with_partitions = with_partitions or settings.drop_duplicates
        self.score_columns = packed_scores.columns_of(settings)
        self.slicings = [Slicing(columns, units) for columns in settings.slicings]
        self.features = {name: Feature(name, units, name in settings.drift.categorical) for name in features}
        self.classes = Classes(settings, units)
        self.decisions = Decisions(settings, self.classes, units)
        self.faults: dict[int, Fault] = {}
        self.missing: dict[str, set[str]] = {}  # a slice or feature -> the files that lack it
        self.filtered = np.zeros(units, np.int64)  # the rows that `where` left out

    def wanted(self, untyped: bool = False) -> Wanted:
        """The columns that the checks read, whether the input holds them or they are derived."""
        names = self.settings.columns
        sliced = [name for slicing in self.slicings for name in slicing.columns]
        label = None if self.settings.labels.input else names.label
        plain = [
            *packed_scores.columns_read(self.settings),
            names.weight,
            *(names.ids if self.with_ids else ()),
        ]
        if untyped:  # in a CSV file a feature may be numbers, with decimal commas
            plain += [name for name in self.features if name not in (*sliced, *self.settings.drift.categorical)]
        return {name: name not in plain for name in (*sliced, *self.features, label, names.prediction, *plain) if name}


class BatchCheck:
    """One batch on its way to rows."""

    def __init__(self, scan: Scan, batch: Batch, numbers: dict[str, Array]) -> None:
        """`numbers` are the first columns of the rows: their `unit`, and perhaps their `partition`."""
        self.scan, self.settings, self.batch = scan, scan.settings, batch
        self.numbers, self.unit = numbers, numbers["unit"]

    def rows(self) -> pl.DataFrame:
        """The checked rows (see `scorewatch.rows`) of the units that have no fault."""
        scan, names = self.scan, self.settings.columns
        rows = self.numbers | self._score_columns()
        if names.prediction:
            rows["prediction"] = self._decisions(names.prediction)
            invalid = rows["prediction"] == INVALID
        else:
            invalid = np.logical_or.reduce([np.isnan(rows[column]) for column in scan.score_columns])
        if "score" in rows:
            bits = values.float_bits(self.batch.column(names.score))
            rows["score_bits"] = np.full(len(self.unit), bits, np.uint8)
        if names.weight:
            rows["weight"] = self._weights(names.weight)
            invalid |= np.isnan(rows["weight"])
        rows["label"] = np.full(len(self.unit), UNLABELLED, np.int8) if self.settings.labels.input else self._labels()
        if invalid.any():
            rows["label"][invalid] = INVALID
        keys = self._keys() if scan.with_ids else []
        sliced = {name: self._slice_values(name) for name in {name for s in scan.slicings for name in s.columns}}
        for slicing in scan.slicings[1:]:
            rows[slicing.column] = slicing.assign(self.unit, [sliced[name] for name in slicing.columns])
            self._refuse_overfull(
                slicing, slicing.overfull, "Slice on a coarser column, or cut a number into ranges with [edges]"
            )
        if scan.features:
            rows |= self._features()
        frame = pl.DataFrame(rows).hstack(keys)
        return frame.filter(~np.isin(self.unit, list(scan.faults))) if scan.faults else frame

    def _blame(self, mask: Array, describe: Callable[[int, Source], Fault]) -> None:
        """Fail each unit that has a row in `mask`, citing its first."""
        bad = np.flatnonzero(mask)
        units, firsts = np.unique(self.unit[bad], return_index=True)
        for unit, row in zip(units.tolist(), bad[firsts].tolist()):
            self.scan.faults.setdefault(unit, describe(row, self.batch.files[row]))

    def _blame_values(self, mask: Array, name: str, advice: str) -> None:
        if mask.any():
            shown = self.batch.series(name)
            self._blame(
                mask,
                lambda row, file: Fault.quoting(
                    lambda quote: f"{file.name}: column {name!r} holds {quote(shown[row])}, {advice}."
                ),
            )

    def _fail_all(self, describe: Callable[[Source], Fault]) -> BatchFailed:
        self._blame(np.ones(len(self.unit), bool), lambda _, file: describe(file))
        return BatchFailed()

    @contextlib.contextmanager
    def _column(self, name: str, fix: str | None) -> Iterator[None]:
        """Without a `fix`, the column may be missing, and is then null."""
        if not self.batch.has(name):
            if fix:
                raise self._fail_all(partial(missing_column, name=name, fix=fix))
            self.scan.missing.setdefault(name, set()).update(file.name for file in self.batch.files.values)
        try:
            yield
        except values.UnusableColumn as error:
            problem = f"column {name!r} {error}."
            raise self._fail_all(lambda file: Fault.of(f"{file.name}: {problem}")) from None

    def _numbers(self, name: str, fix: str | None) -> Array:
        with self._column(name, fix):
            numbers, unparsed = values.numbers(self.batch.column(name))
        if unparsed is not None:
            self._blame_values(
                unparsed, name, "which is not a number. Write numbers like 0.25, with no units or separators"
            )
        return numbers

    def _score_columns(self) -> dict[str, Array]:
        """Beside a decision, a file need have no score, unless the config names one."""
        names, classes = self.settings.columns, self.settings.classes
        named = names.named_score or (classes and isinstance(classes, dict))
        if names.prediction and not named and not self.batch.has(names.score):
            return {}
        self._unpack_scores()
        return {column: self._scores(name) for column, name in self.scan.score_columns.items()}

    def _decisions(self, name: str) -> Array:
        with self._column(name, "Correct prediction under [columns]."):
            decisions = self.batch.coded(name)
        files = Coded(self.batch.files.codes, [file.name for file in self.batch.files.values])
        return self.scan.decisions.number(decisions, self.unit, files)

    def _unpack_scores(self) -> None:
        """Give each class that counts a plain column, if one column holds the scores of all."""
        name = self.settings.columns.score
        if not packed_scores.are_packed(self.settings, self.batch):
            return
        with self._column(name, SCORE_FIX):
            columns, misfits = packed_scores.unpack(self.batch.column(name), self.settings)
        for misfit in misfits:
            self._blame(misfit.rows, partial(misfit.fault, name))
        self.batch = self.batch.with_columns(dict(zip(self.scan.score_columns.values(), columns)))

    def _scores(self, name: str) -> Array:
        fix = SCORE_FIX if name == self.settings.columns.score else "Correct it under [classes]."
        scores = self._numbers(name, fix)
        low, high = np.fmin.reduce(scores), np.fmax.reduce(scores)
        if not self.settings.raw and (low < -PROBABILITY_SLACK or high > 1 + PROBABILITY_SLACK):
            outside = (scores < -PROBABILITY_SLACK) | (scores > 1 + PROBABILITY_SLACK)
            self._blame_values(
                outside, name, 'which is no probability. For margins, logits or points, set score_type = "raw"'
            )
        elif max(-low, high) >= values.EXACT_INTEGERS and values.is_integer(self.batch.column(name)):
            self._blame_values(
                np.abs(scores) >= values.EXACT_INTEGERS, name, "too large to rank exactly. Store scores as floats"
            )
        return scores

    def _weights(self, name: str) -> Array:
        weights = self._numbers(name, "Correct weight under [columns].")
        self._blame_values(
            (weights < 0) | (weights > LARGEST_WEIGHT), name, "but a weight must be finite and not negative"
        )
        return weights

    def _labels(self) -> Array:
        name = self.settings.columns.label
        with self._column(
            name, "Name the label column with --label or under [columns], or a table of labels under [labels]."
        ):
            labels = self.batch.coded(name)
        files = Coded(self.batch.files.codes, [file.name for file in self.batch.files.values])
        return self.scan.classes.number(labels, self.unit, files)

    def _keys(self) -> list[pl.Series]:
        keys = []
        for name in self.settings.columns.ids:
            with self._column(name, "Rows are matched on it. Name the id column under [columns]."):
                keys.append(keys_of(self.batch.column(name)))
        return combined(keys).get_columns()

    def _slice_values(self, name: str) -> Text:
        if edges := self.settings.edges.get(name):
            return self._ranges(name, edges)
        with self._column(name, None):
            column = self.batch.coded(name)
        if name in self.batch.columns - self.batch.derived and name.casefold() in self.batch.files.values[0].keys:
            folders = self.batch.in_folders(name)
            codes, used, parts = cross([folders, column])
            for code, file, value in zip(*(part.tolist() for part in (used, *parts))):
                said, held = folders.values[file], column.values[value]
                if said and held and not agree(held, said):
                    self._blame(codes == code, partial(_disagreement, name, held, said))
        return column

    def _ranges(self, name: str, edges: tuple[float, ...]) -> Text:
        numbers = self._numbers(name, None)
        stored = np.array(edges, f"f{values.float_bits(self.batch.column(name)) // 8}")
        codes = np.searchsorted(np.append(stored, np.nan), numbers, side="right")  # NaN sorts last
        spelt = values.spelt(pl.Series(edges, dtype=pl.Float64)).to_list()
        return Coded(
            codes, [f"<{spelt[0]}", *(f"[{a}, {b})" for a, b in itertools.pairwise(spelt)), f">={spelt[-1]}", None]
        )

    def _features(self) -> dict[str, Array]:
        columns, unit_rows = dict[str, Array](), np.bincount(self.unit, minlength=self.scan.units)
        for name, feature in self.scan.features.items():
            with self._column(name, None):
                columns |= feature.columns(self.batch, self.unit, unit_rows)
        return columns

    def _refuse_overfull(self, slicing: Slicing, units: set[int], fix: str) -> None:
        if units:
            message = f"{slicing.name!r} has more than {GROUP_LIMIT:,} distinct values in one partition. {fix}."
            self._blame(np.isin(self.unit, list(units)), lambda _, file: Fault.of(f"{file.name}: {message}"))


def _disagreement(name: str, held: str, said: str, _: int, file: Source) -> Fault:
    return disagreement(file, name, held, said)
