"""Models, blends and post-processing. Importing this package registers the built-in models."""

from playhead.models import bayesian_fm, constant, fm, lgbm, net, xgb  # noqa: F401
from playhead.models.model import MODELS, Examples, Model

__all__ = ["MODELS", "Examples", "Model"]
