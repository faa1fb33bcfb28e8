"""The work: plan what is stale, evaluate it in tasks, and commit."""
