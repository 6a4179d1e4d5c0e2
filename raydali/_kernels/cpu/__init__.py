"""The CPU backend. Importing it registers its kernels."""

from raydali._kernels.cpu import convert, crop, decode, random, resize  # noqa: F401
from raydali._kernels.cpu.backend import Cpu
from raydali._kernels.cpu.registry import FUSING, KERNELS, Context
from raydali._kernels.cpu.render import stored

__all__ = ["FUSING", "KERNELS", "Context", "Cpu", "stored"]
