"""The CUDA driver for Python, with one set of handle types under every binding."""

from . import enums
from .binding import Binding
from .errors import *
from .handles import *
