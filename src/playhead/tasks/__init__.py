"""Tasks: each makes queries of a log, and owns their objective, metrics and baselines."""
