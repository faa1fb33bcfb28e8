"""The store: its tables, its atomic commits, and SQL over them."""
