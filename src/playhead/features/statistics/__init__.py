"""Generators that keep running statistics of history.

Their kernels follow the steps of a sweep. A step `row` folds that row in, and a step `~row`, which
is negative, reads it. So `max(step, ~step)` is the row of either kind of step.
"""
