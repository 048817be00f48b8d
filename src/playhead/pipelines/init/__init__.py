"""`init`: a commented config from a look at the files."""

from playhead.pipelines.init.command import init

__all__ = ["init"]
