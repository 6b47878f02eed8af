import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pincvi.numerics.soft_clip import SoftClip


@given(sharpness=st.floats(0.5, 1e5), chance=st.floats(1e-7, 1 - 1e-7))
def test_inverse_and_jacobian_agree_with_the_map(sharpness, chance):
    transform = SoftClip(torch.tensor(sharpness, dtype=torch.float64))
    real = transform.inv(torch.tensor(chance, dtype=torch.float64)).requires_grad_()
    value = transform(real)
    (slope,) = torch.autograd.grad(value, real)
    assert value.item() == pytest.approx(chance, rel=1e-7)
    assert transform.log_abs_det_jacobian(real, value).item() == pytest.approx(slope.log().item(), abs=1e-6)
