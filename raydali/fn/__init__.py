"""The operators, with DALI's names and arguments.

Each call checks its arguments and returns a node of the graph; nothing is computed yet. Every
operator takes `name` and `device`, and DALI's tuning hints, which change no result. An argument
that is documented as *per sample* also takes another operator's result.
"""

# ruff: noqa: F403  (each family lists its own names)

import sys as _sys

from raydali.fn import decoders as decoders
from raydali.fn import io as io
from raydali.fn import noise as noise
from raydali.fn import random as random
from raydali.fn import readers as readers
from raydali.fn import reductions as reductions
from raydali.fn import transforms as transforms
from raydali.fn._batch import *
from raydali.fn._boxes import *
from raydali.fn._catalog import FUNCTIONS as _FUNCTIONS
from raydali.fn._color import *
from raydali.fn._convert import *
from raydali.fn._crop import *
from raydali.fn._external import *
from raydali.fn._fill import *
from raydali.fn._python import *
from raydali.fn._resize import *
from raydali.fn._shapes import *
from raydali.fn._warp import *
from raydali.fn._windows import *

_FUNCTIONS.group(_sys.modules[__name__])  # DALI's old names, and errors for what we lack
