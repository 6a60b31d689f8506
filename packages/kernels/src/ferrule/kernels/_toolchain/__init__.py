"""Finding and calling NVIDIA's compilers: libNVVM with libdevice, nvJitLink and NVRTC."""
