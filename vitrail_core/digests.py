"""Short names for large contents."""

import torch
from xxhash import xxh3_128


def digest_of(*parts: object) -> str:
    """Of tensors on the host, and of plain values."""
    digest = xxh3_128()
    for part in parts:
        if isinstance(part, torch.Tensor):
            digest.update(f"{part.dtype} {part.shape}".encode())
            flat = part.contiguous().as_strided((part.numel(),), (1,))  # an empty tensor may have any stride
            digest.update(flat.view(torch.uint8).numpy().data)
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()
