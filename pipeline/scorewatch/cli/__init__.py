"""Typer commands and what they print. Heavy libraries load inside a command, so that `--help` is quick."""
