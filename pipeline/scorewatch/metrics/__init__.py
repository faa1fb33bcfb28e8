"""The catalogue of metrics, and the Polars expressions that make result frames from the kernel's sums."""
