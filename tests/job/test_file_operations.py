"""Random sequences of what operators do to files, with runs in the middle of each step.

`World` knows what each step was meant to be, and so which rows should count. It does not know the planner's rule. Set
SEQUENCES to try more than a few.
"""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import scorewatch
from support import KEPT_IDS, day, put, same, same_stores, stored

STEPS = 8


class World:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.flat, self.late = seed % 2 == 1, seed % 4 >= 2
        self.settings = {"threshold": 0.5, "periods": ["week"], "execution": {"workers": 1}}
        if self.late:
            self.settings["labels"] = {"input": "outcomes"}
        self.names, self.ids, self.clock = itertools.count(), 0, 1_700_000_000
        self.files = {}  # date -> path -> rows, oldest first
        self.largest = {}  # date -> the most rows that it has had
        self.expired = {}  # date -> (path, rows, time) of each expired file
        self.frozen = {}  # date -> its figures when it began to expire
        self.labels, self.expired_labels, self.corrected = {}, {}, set()
        self.write(Path("predictions/model=other", f"date={day(3)}", "part.parquet"), self.rows(30))
        for _ in range(3):
            self.new_date()
        if self.late:
            self.new_labels()
        self.run()

    def pick(self, options):
        options = list(options)
        return options[self.rng.integers(len(options))] if options else None

    def rows(self, count, ids=None):
        if ids is None:
            ids, self.ids = np.arange(self.ids, self.ids + count), self.ids + count
        score = self.rng.random(count)
        return pl.DataFrame({"id": ids, "score": score, "label": (self.rng.random(count) < score).astype(int)})

    def write(self, path, rows, time=None):
        self.clock += 60
        put(rows, root=path.parent, folder="", name=path.name)
        os.utime(path, (time or self.clock,) * 2)

    def place(self, date, rows, path=None, time=None):
        folder = "" if self.flat else f"date={day(date)}"
        path = path or Path("predictions/model=m", folder, f"{next(self.names)}.parquet")
        self.write(path, rows.with_columns(date=day(date)) if self.flat else rows, time)
        self.files.setdefault(date, {})[path] = rows
        self.largest[date] = max(self.largest.get(date, 0), self.all_of(date).height)
        return path

    def delete(self, date, paths):
        for path in list(paths):
            path.unlink()
            del self.files[date][path]

    def all_of(self, date):
        return pl.concat(self.files[date].values())

    def live_date(self):
        return self.pick(sorted(self.files.keys() - self.frozen.keys()))

    def run(self, **more):
        return scorewatch.run({"input": "predictions"}, **self.settings | more)

    def maybe_run(self):
        chance, edge = self.rng.random(), day(int(self.rng.integers(len(self.files))))
        if chance < 0.5:
            self.run()
        elif chance < 0.7:
            self.run(**{self.pick(["first", "last"]): edge})

    def new_date(self):
        date = len(self.files)
        for _ in range(self.rng.integers(1, 4)):
            self.place(date, self.rows(int(self.rng.integers(60, 200))))

    def new_file(self):
        self.place(self.live_date(), self.rows(int(self.rng.integers(60, 200))))

    def rewrite_a_file(self):
        date = self.live_date()
        path = self.pick(self.files[date])
        ids = self.files[date].pop(path)["id"]
        self.place(date, self.rows(len(ids) - 3, ids[3:]), path)

    def delete_then_write(self):
        date = self.live_date()
        for path in list(self.files[date]):
            self.delete(date, [path])
            self.maybe_run()
        self.place(date, self.rows(int(self.largest[date] * self.rng.uniform(0.95, 1.2))))

    def write_then_delete(self):
        self.run()
        date = self.live_date()
        old, ids = list(self.files[date]), self.all_of(date)["id"]
        self.place(date, self.rows(len(ids), ids))
        self.maybe_run()
        self.delete(date, old)
        self.run()

    def compact(self):
        date = self.pick(date for date, files in self.files.items() if files)
        old = list(self.files[date])[: self.rng.integers(1, 4)]
        if date in self.frozen:
            old = list(self.files[date])
        self.place(date, pl.concat(self.files[date][path] for path in old).reverse())
        for path in old:
            self.maybe_run()
            self.delete(date, [path])

    def stray_file(self):
        self.run()
        date = self.live_date()
        path = self.place(date, self.rows(int(self.rng.integers(5, 400))))
        self.run()
        self.delete(date, [path])
        self.run()

    def withdraw_a_file(self):
        """It is neither on the oldest date nor the first written."""
        live = sorted(self.files.keys() - self.frozen.keys())
        if (date := self.pick(date for date in live[1:] if len(self.files[date]) > 1)) is not None:
            self.run()
            self.delete(date, [list(self.files[date])[-1]])
            self.run()

    def file_away(self):
        date = self.pick(date for date, files in self.files.items() if files)
        self.away(self.pick(self.files[date]))

    def folder_away(self):
        self.away(Path(self.pick(["predictions", "predictions/model=m", *["outcomes"] * Path("outcomes").exists()])))

    def away(self, path):
        path.rename("away")
        self.run()
        Path("away").rename(path)

    def run_on_one_model(self):
        self.run(input=self.pick(["predictions/model=m", "predictions/model=other"]))

    def new_threshold(self):
        self.settings["threshold"] = float(self.rng.uniform(0.2, 0.8))

    def expire(self):
        """Retention takes the oldest date's files in the order that they were written."""
        date = min(date for date, files in self.files.items() if any(len(rows) > 2 for rows in files.values()))
        if date >= len(self.files) - 2:
            return
        self.run()
        self.frozen.setdefault(date, self.figures(date))
        for path in list(self.files[date])[: self.rng.integers(1, 4)]:
            self.expired.setdefault(date, []).append((path, self.files[date][path], path.stat().st_mtime))
            self.delete(date, [path])
        self.run()

    def straggler(self):
        if self.frozen:
            self.place(self.pick(self.frozen), self.rows(2))

    def restore(self):
        for date, files in self.expired.items():
            later, self.files[date] = self.files[date], {}
            for path, rows, time in files:
                self.place(date, rows, path, time)
            self.files[date] |= later
        self.expired, self.frozen = {}, {}

    def place_labels(self, rows, path=None):
        path = path or Path("outcomes", f"{next(self.names)}.parquet")
        self.write(path, rows["id", "label"])
        self.labels[path] = rows["id", "label"]
        return path

    def known_labels(self):
        return pl.concat([self.rows(0)["id", "label"], *self.expired_labels.values(), *self.labels.values()])

    def new_labels(self):
        rows = pl.concat(rows for files in self.files.values() for rows in files.values()).unique("id").sort("id")
        waiting = rows.join(self.known_labels(), on="id", how="anti", maintain_order="left")
        if waiting.height > 20:
            self.place_labels(waiting.sample(fraction=0.6, seed=int(self.rng.integers(1000))))

    def rewrite_labels(self):
        if path := self.pick(self.labels):
            self.place_labels(self.labels[path].with_columns(label=1 - pl.col("label")), path)

    def overwrite_labels(self):
        """The new file withdraws a quarter of the labels, and may come before or after the old one goes."""
        if path := self.pick(path for path, rows in self.labels.items() if rows.height > 8):
            rows = self.labels.pop(path)
            rows = rows.tail(rows.height * 3 // 4).with_columns(label=1 - pl.col("label"))
            steps = [path.unlink, lambda: self.place_labels(rows)][:: self.pick([1, -1])]
            steps[0]()
            self.maybe_run()
            steps[1]()
            self.run()

    def expire_labels(self):
        if path := self.pick(self.labels):
            self.run()
            self.expired_labels[path] = self.labels.pop(path)
            path.unlink()

    def correct_expired_labels(self):
        if path := self.pick(sorted(self.expired_labels.keys() - self.corrected)):
            rows, count = self.expired_labels[path], self.expired_labels[path].height // 4
            self.expired_labels[path] = rows.slice(count)
            self.place_labels(rows.head(count).with_columns(label=1 - pl.col("label")))
            self.corrected.add(path)
            self.run()

    def restore_labels(self):
        for path in list(self.expired_labels):
            self.place_labels(self.expired_labels.pop(path), path)

    def step(self):
        steps = [self.new_date, self.new_file, self.rewrite_a_file, self.delete_then_write, self.write_then_delete]
        steps += [self.compact, self.stray_file, self.withdraw_a_file, self.file_away, self.folder_away]
        steps += [self.run_on_one_model, self.new_threshold, self.straggler, self.restore, *[self.expire] * 3]
        if self.late:
            steps += [self.new_labels, self.rewrite_labels, self.overwrite_labels, self.restore_labels]
            steps += [self.expire_labels, self.correct_expired_labels] * 2
        step = self.pick(steps)
        print(step.__name__)
        step()

    def figures(self, date):
        rows = everything = self.all_of(date)
        if self.late:
            rows = rows.drop("label").join(self.known_labels(), on="id")
        figures = {"n_rows": everything.height, "n": rows.height, "n_invalid": 0}
        if rows["label"].n_unique() == 2:
            flagged = rows["score"] > self.settings["threshold"]
            figures |= dict(zip(("tn", "fp", "fn", "tp"), sk.confusion_matrix(rows["label"], flagged).ravel()))
            figures["roc_auc"] = sk.roc_auc_score(rows["label"], rows["score"])
        return figures

    def check(self):
        assert self.run().ok
        results = stored(model="m").sort("date")
        assert results["date"].to_list() == list(map(day, self.files))
        for date, row in zip(self.files, results.iter_rows(named=True)):
            same(row, self.frozen.get(date) or self.figures(date))
        status = scorewatch.status({"input": "predictions"}, **self.settings)
        assert status.filter(status="stale").is_empty()
        assert set(status.filter(status="kept")["date"]) == {day(date) for date in self.frozen if self.files[date]}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEQUENCES", 12))))
def test_the_store_holds_what_should_count(seed, tmp_path):
    world = World(seed)
    for _ in range(STEPS):
        world.step()
        if world.rng.random() < 0.4:
            world.check()
    world.check()
    world.restore()
    world.restore_labels()
    world.check()
    world.run(output="fresh")
    same_stores("results", "fresh", histories=["settings"], ignore=KEPT_IDS)
    shutil.rmtree(tmp_path)  # hundreds of sequences would fill a small disk
