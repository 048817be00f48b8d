"""Recipes: each fills a draft with features and models for the log that a survey describes."""

from playhead.pipelines.recipes.auto import auto
from playhead.pipelines.recipes.deezer import deezer
from playhead.pipelines.recipes.emi import emi

RECIPES = {"auto": auto, "deezer": deezer, "emi": emi}
