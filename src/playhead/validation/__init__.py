"""Splits, metrics and paired comparisons."""
