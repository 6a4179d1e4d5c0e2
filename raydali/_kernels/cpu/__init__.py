"""The CPU backend."""

from raydali._kernels.cpu.backend import Cpu

__all__ = ["Cpu"]
