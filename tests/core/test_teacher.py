import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from tests.helpers import randomised, saved_by_timm
from vitrail_core.errors import InputError
from vitrail_core.exchange import ClassLogits, DatasetFacts
from vitrail_core.folding import fold_batch_norms
from vitrail_core.losses import hard_distillation, soft_distillation
from vitrail_core.models import TimmClassifier
from vitrail_core.packing import pack_convolutions
from vitrail_core.preprocessing import Preprocessing
from vitrail_core.teacher import Teacher
from vitrail_core.weights import read_weights


@pytest.mark.parametrize("architecture", ["regnety_002", "resnet10t", "test_efficientnet"])
def test_folding_removes_every_norm_and_keeps_the_logits(architecture):
    network = randomised(TimmClassifier(10, architecture))
    folded, images = fold_batch_norms(network, torch.randn(1, 3, 32, 32)), torch.randn(3, 3, 32, 32)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in folded.modules())
    assert_close(folded(images).logits, network(images).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["regnety_002", "resnet10t", "test_efficientnet", "test_convnext"])
@torch.no_grad()
def test_packing_keeps_the_logits_at_any_batch_size(architecture):
    network = randomised(TimmClassifier(10, architecture))
    batches = [torch.randn(batch, 3, 32, 32) for batch in (4, 1)]
    expected = [network(images).logits for images in batches]
    pack_convolutions(network)
    assert_close([network(images).logits for images in batches], expected, atol=1e-4, rtol=1e-4)


def test_a_convolution_whose_output_is_used_twice_is_not_folded():
    class Forked(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)

        def forward(self, images):
            x = self.conv(images)
            return ClassLogits((x + self.norm(x)).mean((2, 3)), ())

    network, images = randomised(Forked()), torch.randn(2, 3, 4, 4)
    assert_close(fold_batch_norms(network, images[:1])(images).logits, network(images).logits)


@pytest.mark.parametrize("size", [32, 16])
def test_the_teacher_gets_its_own_normalisation_and_size_and_answers_in_the_students_columns(tmp_path, size):
    theirs = saved_by_timm(tmp_path, "resnet10t", size=32)
    golf_ball_and_tench = ("n03445777", "n01440764")
    student = DatasetFacts(golf_ball_and_tench, Preprocessing(size, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5)))
    pixels = torch.rand(3, 3, size, size)
    mean, std = (torch.tensor(theirs.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    expected = theirs((F.interpolate(pixels, 32, mode="bilinear") - mean) / std)[:, [574, 0]]
    assert_close(Teacher(read_weights(str(tmp_path)), student)(2 * pixels - 1), expected, atol=1e-4, rtol=1e-4)


def test_a_teacher_must_know_the_classes(tmp_path):
    saved_by_timm(tmp_path, "resnet10t", size=32)
    with pytest.raises(InputError, match=r"teacher .* lacks: 'red'"):
        Teacher(read_weights(str(tmp_path)), DatasetFacts(("n01440764", "red"), Preprocessing(32)))


def test_distillation_losses_are_deits():
    student, teacher = torch.randn(2, 6, 9)
    p_student, p_teacher = (student / 3).softmax(1), (teacher / 3).softmax(1)
    assert_close(
        soft_distillation(student, teacher, 3), 9 * (p_teacher * (p_teacher / p_student).log()).sum() / (6 * 9)
    )
    assert_close(
        hard_distillation(student, teacher.argmax(1)), -student.log_softmax(1)[range(6), teacher.argmax(1)].mean()
    )
