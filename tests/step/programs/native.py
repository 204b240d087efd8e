"""A step through real kernels: Liger's in Triton's interpreter, or an extension in C++."""

import sys

from common import data, main, scenario, train

if "triton" in "".join(sys.argv):
    from tests.api.triton import on_cpu  # noqa: F401  # It must come before Triton.

import torch
from torch import nn

SOURCE = """
#include <torch/csrc/autograd/custom_function.h>
#include <ATen/TensorOperators.h>
#include <torch/csrc/utils/pybind.h>
using namespace torch::autograd;
at::Tensor square_by_pointer(at::Tensor x) {
  auto y = x.clone();
  for (int i = 0; i < y.numel(); i++) y.data_ptr<float>()[i] *= y.data_ptr<float>()[i];
  return y;
}
struct Square : Function<Square> {
  static at::Tensor forward(AutogradContext* ctx, at::Tensor x, double k, bool by_pointer) {
    ctx->save_for_backward({x * k});
    return by_pointer ? square_by_pointer(x) + 0 : x * x;
  }
  static variable_list backward(AutogradContext* ctx, variable_list g) {
    return {ctx->get_saved_variables()[0] * g[0], at::Tensor(), at::Tensor()};
  }
};
at::Tensor square(at::Tensor x, double k, bool by_pointer) { return Square::apply(x, k, by_pointer); }
"""


@scenario
def cpp(variant):
    from torch.utils.cpp_extension import load_inline

    settings = {"extra_cflags": ["-O0"], "no_implicit_headers": True, "with_pytorch_error_handling": False}
    extension = load_inline(
        "square", SOURCE, functions=["square", "square_by_pointer"], build_directory=".", **settings
    )

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return extension.square_by_pointer(x)

        @staticmethod
        def backward(ctx, upstream):
            return 2 * upstream * ctx.saved_tensors[0]

    def square(x):
        is_wrapped, slope = variant == "wrapped", 1.8 if variant == "wrong" else 2.0
        return Square.apply(x) if is_wrapped else extension.square(x, slope, variant == "pointer")

    model = nn.ModuleDict({"first": nn.Linear(6, 8), "last": nn.Linear(8, 3)})
    train(model.parameters(), lambda step: model.last(square(model.first(data(step)))).square().mean())


@scenario
def triton(variant):
    from liger_kernel.transformers import functional as liger

    model = nn.ModuleDict({"gate": nn.Linear(6, 16), "up": nn.Linear(6, 16), "head": nn.Linear(16, 5)})
    model.scale = nn.Parameter(torch.ones(16))

    def loss_of(step):
        x = data(step, 4, 6)
        x = liger.liger_rms_norm(liger.liger_swiglu(model.gate(x), model.up(x)), model.scale, 1e-6)
        if variant:
            x.register_hook(lambda gradient: gradient.flip(0))
        return liger.liger_cross_entropy(model.head(x), torch.tensor([3, 0, -100, 4]))

    train(model.parameters(), loss_of)


if __name__ == "__main__":
    main()
