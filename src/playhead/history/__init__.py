"""Clocks, and the sweep over arrays that obeys them."""
