"""Computing operators.

Each module here holds the kernels of one family, and importing this package registers them all.
Kernels work out what to do, and a backend (`cpu/` or `gpu/`) does the work on the pixels.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    if not _module.ispkg:
        importlib.import_module(f"{__name__}.{_module.name}")
