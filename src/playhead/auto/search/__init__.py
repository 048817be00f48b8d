"""`search`: tries further features and settings within a budget, and writes the better config."""

from playhead.auto.search.command import search

__all__ = ["search"]
