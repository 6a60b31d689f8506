# needs: gpu, torch
"""A PyTorch custom op whose forward and backward passes are Ferrule kernels."""

import math

import torch

from ferrule import cuda


@cuda.jit
def forward_kernel(out, x):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = max(x[i], 0) + math.log1p(math.exp(-abs(x[i])))


@cuda.jit
def backward_kernel(out, grad, x):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = grad[i] / (1 + math.exp(-x[i]))


def elementwise(kernel, *inputs):
    """Launches on torch's current stream, since the arguments are tensors and none is named."""
    out = inputs[0].new_empty(inputs[0].shape)
    kernel.forall(out.numel())(out.view(-1), *(x.detach().reshape(-1) for x in inputs))
    return out


@torch.library.custom_op("example::softplus", mutates_args=(), device_types="cuda")
def softplus(x: torch.Tensor) -> torch.Tensor:
    return elementwise(forward_kernel, x)


@torch.library.custom_op("example::softplus_backward", mutates_args=(), device_types="cuda")
def softplus_backward(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return elementwise(backward_kernel, grad, x)


softplus.register_fake(lambda x: x.new_empty(x.shape))
softplus_backward.register_fake(lambda grad, x: x.new_empty(x.shape))
softplus.register_autograd(
    lambda ctx, grad: softplus_backward(grad, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)

if __name__ == "__main__":
    x = torch.linspace(-4, 4, 9, dtype=torch.float64, device="cuda", requires_grad=True)
    assert torch.autograd.gradcheck(softplus, (x,))

    # The calls above have compiled the kernel, so the capture records only its launch.
    given, graph = torch.zeros_like(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = softplus(given)
    given.copy_(x.detach())
    graph.replay()
    torch.testing.assert_close(result, torch.nn.functional.softplus(given))
    print("gradcheck and graph replay agree with torch")
