"""What the excluded tests of numba-cuda check, where no other test of ours does."""

import pytest

from ferrule import cuda
from ferrule.kernels.errors import TypingError


@pytest.mark.parametrize("function", [cuda.grid, cuda.gridsize])
def test_the_number_of_grid_axes_must_be_a_constant(function):
    def kernel(axes):
        function(axes)

    with pytest.raises(TypingError, match="must be the constant 1, 2 or 3"):
        cuda.jit("void(int32)")(kernel)
