"""The ResNet, whose norms are folded into its weights, against torchvision's, whose are not."""

import copy

import pytest
import torch
import torchvision
from torch.testing import assert_close

from tests.helpers import randomised
from vitrail_core.backbones import ResNet
from vitrail_core.weights.resnets import resnet_tensors


def twins(dilate=False):
    theirs = torchvision.models.ResNet(
        torchvision.models.resnet.Bottleneck,
        [1, 2, 1, 2],
        replace_stride_with_dilation=[False, False, dilate],
        norm_layer=torchvision.ops.FrozenBatchNorm2d,
    )
    ours = ResNet((1, 2, 1, 2), dilate=dilate)
    ours.load_state_dict(resnet_tensors(randomised(theirs, 0.01).state_dict()))
    return ours, theirs


def their_maps(model, images):
    x = model.maxpool(model.relu(model.bn1(model.conv1(images))))
    return [x := stage(x) for stage in (model.layer1, model.layer2, model.layer3, model.layer4)]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


@pytest.mark.parametrize("dilate", [False, True])
def test_maps_and_gradients_match_torchvision(dilate, device):
    (ours, theirs), images = (each.to(device) for each in twins(dilate)), torch.randn(2, 3, 70, 90, device=device)
    found, expected = ours(images), their_maps(theirs, images)
    assert_close(found, expected, atol=1e-3, rtol=1e-4)
    with torch.no_grad():
        assert_close(ours.eval()(images), expected, atol=1e-3, rtol=1e-4)
    for maps in (found, expected):
        maps[-1].square().mean().backward()
    gradients = resnet_tensors({name: each.grad for name, each in theirs.named_parameters()})
    for name, parameter in ours.named_parameters():
        if name.startswith(("conv1", "stages.0")):
            assert parameter.grad is None
        else:
            assert (parameter.grad - gradients[name]).norm() < 1e-2 * gradients[name].norm()


@torch.no_grad()
def test_kept_weights_never_outlive_a_change(device):
    network, images = (
        randomised(ResNet((1, 1, 1, 1), "basic", (16, 16, 16, 16), dilate=True)).to(device),
        torch.randn(1, 3, 40, 40, device=device),
    )
    for change in (
        lambda: network.conv1.weight.mul_(2),
        lambda: network.bn1.running_mean.add_(1),
        lambda: network.load_state_dict(randomised(copy.deepcopy(network)).state_dict()),
        lambda: (network.train(), network.stages[3][0].conv1.weight.data.mul_(2), network.eval()),
    ):
        before = network(images)
        change()
        assert not torch.allclose(network(images)[-1], before[-1])
        with torch.enable_grad():
            unpacked = copy.deepcopy(network)(images.clone().requires_grad_())
        assert_close(network(images), unpacked, atol=1e-4, rtol=1e-4)
