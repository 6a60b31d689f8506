"""Builds the stand-in if needed, and prints the folder to put on LD_LIBRARY_PATH."""

import sys

from ferrule.driver.errors import CudaSupportError

from . import build

if __name__ == "__main__":
    try:
        print(build())
    except CudaSupportError as error:
        sys.exit(str(error))
