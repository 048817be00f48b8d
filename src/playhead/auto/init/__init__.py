"""`init`: a commented config from a look at the files."""

from playhead.auto.init.command import init

__all__ = ["init"]
