"""Generators that encode a row's own columns, and need no history."""
