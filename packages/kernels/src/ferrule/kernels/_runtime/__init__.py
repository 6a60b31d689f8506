"""The host's side of a kernel: from `jit` to the driver's launch call.

decorator -> dispatcher -> site (one `kernel[...]`) -> generated launcher -> driver
                                  `-> general (any arguments) -> kernel -> binary -> compiler
"""
