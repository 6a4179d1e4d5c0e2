"""DALI's name for `raydali.plugin.tensorflow`."""

from raydali.plugin.tensorflow import DALIDataset

__all__ = ["DALIDataset"]
