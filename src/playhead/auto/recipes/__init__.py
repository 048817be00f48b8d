"""Recipes: each writes the features and the models for the log that a survey describes."""

from playhead.auto.recipes.auto import auto
from playhead.auto.recipes.deezer import deezer
from playhead.auto.recipes.emi import emi

RECIPES = {"auto": auto, "deezer": deezer, "emi": emi}
