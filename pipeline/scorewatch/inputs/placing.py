"""Each row's partition, where the model or the date may be derived, and `where` may excuse a row that has none."""

import numpy as np

from scorewatch.arrays import Array
from scorewatch.config.settings import Config, digest
from scorewatch.errors import Fault
from scorewatch.inputs.batches import DEFAULT_MODEL, Batch, Place, partitions_of
from scorewatch.inputs.coded import Coded
from scorewatch.inputs.deriving import Deriver, ExpressionFailed
from scorewatch.inputs.expressions import Expressions, expressions_of
from scorewatch.inputs.sources import Wanted
from scorewatch.inputs.values import UnusableColumn

Places = Coded[Place | Fault | None]  # None for a row that has no partition, and that `where` leaves out anyway


class Placer:
    """Finds the partitions of rows under one config."""

    def __init__(self, config: Config) -> None:
        self._config, self._shared = config, expressions_of(config)
        self._keys = {config.columns.model: True, config.columns.date: False}
        every = dict.fromkeys([self._shared, *map(expressions_of, config.models.values())])
        self._filters = [expressions for expressions in every if expressions.where]

    @property
    def derives_keys(self) -> bool:
        """Whether the model or the date is derived."""
        return any(map(self._shared.named, self._keys))

    @property
    def id(self) -> str:
        """Text that changes with any setting that decides which partitions a file has."""
        config = self._config
        own_zones = {name: model.timezone for name, model in config.models.items() if model.timezone != config.timezone}
        expressions = [self._shared.behind(self._keys), self._filters]
        return digest(*self._keys, (config.timezone, own_zones), *filter(None, expressions))

    def wanted(self, excusing: bool = True) -> Wanted:
        """The columns that place a row and, for `excusing` one that has no place, those of every `where`."""
        columns = self._shared.to_read(self._keys, filtered=False)
        for expressions in self._filters if excusing else ():
            columns = expressions.to_read({}) | columns
        return columns

    @property
    def has_filters(self) -> bool:
        return bool(self._filters)

    def places(self, batch: Batch) -> Places:
        """Each row's model and date, or what is wrong with them."""
        try:
            keyed, failed = self._with_keys(batch), False
        except ExpressionFailed:
            try:
                keyed, failed = self._with_keys(batch, lenient=True), True
            except ExpressionFailed as failure:
                return Coded(batch.files.codes, list(map(failure.fault, batch.files.values)))
        places: Places = partitions_of(keyed, self._config)
        if not (failed or self._filters):
            return places
        unplaced = places.mapped([isinstance(place, Fault) for place in places.values], np.bool_)
        if not unplaced.any():
            return places
        codes, found = places.codes.astype(np.int64), [*places.values, None]
        excused = self._left_out(batch, keyed, unplaced)
        codes[excused] = len(found) - 1
        unplaced &= ~excused
        # A row that an expression fails on has a null so far. Computing it again gives the true cause.
        for file in np.unique(batch.files.codes[unplaced]).tolist() if failed else ():
            rows = unplaced & (batch.files.codes == file)
            try:
                self._with_keys(batch.only(rows))
            except ExpressionFailed as failure:
                codes[rows] = len(found)
                found.append(failure.fault(batch.files.values[file]))
        return Coded(codes, found)

    def _with_keys(self, batch: Batch, lenient: bool = False) -> Batch:
        return Deriver(self._shared).with_derived(batch, self._keys, lenient)

    def _left_out(self, batch: Batch, keyed: Batch, among: Array) -> Array:
        """A mask of the rows `among` these that their model's `where` does not keep."""
        left_out = np.zeros(len(batch), bool)
        for expressions, rows in self._by_filter(keyed):
            if expressions.where and (rows := rows & among).any():
                try:
                    left_out[rows] = ~Deriver(expressions).kept(batch.only(rows))
                except ExpressionFailed:
                    continue  # nothing excuses them
        return left_out

    def _by_filter(self, keyed: Batch) -> list[tuple[Expressions, Array]]:
        column = self._config.columns.model
        if not self._config.models:
            return [(self._shared, np.ones(len(keyed), bool))]
        in_folders = Coded(keyed.files.codes, [file.model for file in keyed.files.values])
        try:
            models = keyed.coded(column) if column in keyed.columns else in_folders
        except UnusableColumn:
            models = in_folders
        own = [expressions_of(self._config.of(model or DEFAULT_MODEL)) for model in models.values]
        return [(one, models.mapped([one == other for other in own], np.bool_)) for one in set(own)]
