"""The errors that raydali raises. Each names the thing, the cause and the way out."""

__all__ = [
    "CheckpointMismatchError",
    "CorruptSampleError",
    "DatasetError",
    "LoaderUnavailableError",
    "PipelineError",
    "RayDaliError",
]


class RayDaliError(RuntimeError):
    """The base of all raydali errors. It is a `RuntimeError`, as DALI's errors are."""


class PipelineError(RayDaliError):
    """A pipeline, or something that runs one, was given what it cannot work with."""


class DatasetError(RayDaliError):
    """A dataset is missing, empty or unreadable."""


class CorruptSampleError(RayDaliError):
    """A sample was read, but its bytes are bad."""

    def __init__(self, path: str, index: int, epoch: int, cause: str) -> None:
        super().__init__(path, index, epoch, cause)
        self.path = path
        self.index = index
        self.epoch = epoch
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"{self.path} (index {self.index}, epoch {self.epoch}): {self.cause}.\n"
            "Repair or replace the file, or remove it from the dataset."
        )


class CheckpointMismatchError(RayDaliError):
    """A checkpoint is damaged, or was made for another order of samples."""


class LoaderUnavailableError(RayDaliError):
    """No loader could be started, or none could serve a batch."""
