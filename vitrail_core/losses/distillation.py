"""DeiT's two distillation losses, on [B, K] logits."""

import torch.nn.functional as F
from torch import Tensor


def hard_distillation(student: Tensor, decisions: Tensor) -> Tensor:
    """Cross-entropy with the teacher's [B] decisions as the labels."""
    return F.cross_entropy(student.float(), decisions.long())


def soft_distillation(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """τ²·KL(teacher ‖ student), averaged over the classes too, as DeiT's code does."""
    log_student, log_teacher = ((logits.float() / temperature).log_softmax(-1) for logits in (student, teacher))
    return temperature**2 * F.kl_div(log_student, log_teacher, reduction="none", log_target=True).mean()
