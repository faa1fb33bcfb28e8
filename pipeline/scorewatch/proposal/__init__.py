"""What `init` does: look at a sample of the input, check each guess against its rows, and draft a config."""
