"""Where older DALI scripts find `pipeline_def` with `enable_conditionals` and `debug`."""

from raydali.pipeline._definition import pipeline_def

__all__ = ["pipeline_def"]
