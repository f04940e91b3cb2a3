import pytest
import torch

from kg_dist.training.dense_optimiser import DenseOptimiser


@pytest.mark.parametrize(("is_adaptive", "peer"), [(True, torch.optim.Adam), (False, torch.optim.SGD)])
def test_it_steps_like_torchs_own(is_adaptive, peer):
    start, *gradients = torch.randn(6, 3, 4, generator=torch.Generator().manual_seed(0))
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.clone())
    optimiser, reference = DenseOptimiser([ours], is_adaptive), peer([theirs], lr=0.1)
    for gradient in gradients:
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        optimiser.step(0.1)
        reference.step()
    torch.testing.assert_close(ours, theirs)
