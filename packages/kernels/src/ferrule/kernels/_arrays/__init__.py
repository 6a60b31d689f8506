"""Arrays in device memory: their geometry, copies and constructors."""
