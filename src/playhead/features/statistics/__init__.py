"""Generators that keep running statistics of history."""
