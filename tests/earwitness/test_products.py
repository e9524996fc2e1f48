import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from earwitness import products
from earwitness.cpu import linear as kernels

LAYOUTS = {
    "dense": lambda *shape: torch.randn(shape),
    "transposed": lambda *shape: torch.randn(*shape[:-2], shape[-1], shape[-2]).mT,
    "sliced": lambda *shape: torch.randn(*shape[:-1], 2 * shape[-1] + 1)[..., 1::2],
}
layouts, sizes = st.sampled_from(sorted(LAYOUTS)), st.integers(1, 40)


@pytest.mark.parametrize("by_onednn", [False, True])
@given(st.sampled_from([0, 1, 8, 200]), sizes, sizes, layouts, layouts, st.booleans(), st.booleans())
def test_a_product_and_its_gradients_equal_torchs(by_onednn, rows, inputs, outputs, of_x, of_weight, biased, frozen):
    if by_onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    torch.manual_seed(0)
    x, weight = LAYOUTS[of_x](2, rows, inputs), LAYOUTS[of_weight](outputs, inputs)
    operands = [x, weight, torch.randn(outputs)][: 2 + biased]
    trained = [tensor.requires_grad_() for tensor in operands[: 1 if frozen else 3]]
    with patch.multiple(kernels, AVX512=by_onednn, LARGE_WEIGHT=0):
        results = [
            (y := linear(*operands).mul_(2), *torch.autograd.grad(y.sin().sum(), trained))
            for linear in (products.linear, torch.nn.functional.linear)
        ]
    torch.testing.assert_close(*results, atol=2e-3, rtol=1e-4)


def test_a_stack_of_large_products_and_its_gradients_equal_torchs(monkeypatch):
    monkeypatch.setattr(kernels, "AVX512", torch.backends.mkldnn.is_available())
    torch.manual_seed(0)
    x, weights = torch.randn(3, 20, 256, requires_grad=True), torch.randn(3, 300, 256, requires_grad=True)
    outputs, slope = (kernels.linear_each(x, weights), x @ weights.mT), torch.randn(3, 20, 300)
    results = [(y, *torch.autograd.grad(y, [x, weights], slope)) for y in outputs]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


def test_memory_does_not_grow_with_the_number_of_shapes():
    script = """
import psutil, torch
from earwitness.products import linear
weight, before = torch.ones(256, 256), psutil.Process().memory_info().rss
for rows in range(1, 1200):
    linear(torch.ones(rows, 256), weight)
print(psutil.Process().memory_info().rss - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 400 << 20


@pytest.mark.parametrize("other", [{}, {"bias": True}, {"stride": 2}, {"dilation": 2}, {"padding": 0}, {"groups": 2}])
def test_a_convolution_equals_its_layer_and_only_a_plain_one_goes_by_winograd(other):
    torch.manual_seed(0)
    layer, x = torch.nn.Conv2d(128, 128, 3, **{"padding": 1, "bias": False} | other), torch.randn(2, 128, 6, 6)
    torch.testing.assert_close(products.convolve(layer, x), layer(x), atol=1e-4, rtol=1e-4)
    assert torch.equal(products.convolve(layer, x), layer(x)) == bool(other)
