"""What libraries ask `numba.cuda` about itself."""

import sys

from ferrule.kernels._numba.modules import is_stand_in

HAS_NUMBA = not is_stand_in(sys.modules["numba"])
#: Libraries compare this with "NVIDIA" to tell numba-cuda's interface from Numba's old one.
implementation = "NVIDIA"
