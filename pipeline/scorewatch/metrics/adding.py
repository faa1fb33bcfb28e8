from scorewatch.arrays import sums_at, sums_before, sums_between, sums_where_filled

__all__ = ["sums_at", "sums_before", "sums_between", "sums_where_filled"]
