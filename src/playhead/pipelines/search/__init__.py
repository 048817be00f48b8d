"""`search`: tries further features and settings within a budget, and writes the better config."""

from playhead.pipelines.search.loop import search

__all__ = ["search"]
