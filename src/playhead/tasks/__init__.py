"""Tasks: what is asked of a log, and how the answers are judged."""
