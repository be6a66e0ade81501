"""From what the user typed (a hub id, an address, a file, a folder or a run) to `Weights`."""

import hashlib
import pickle
import re
from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from vitrail_core.errors import InputError, one_line
from vitrail_core.files import read_json_object
from vitrail_core.weights.detectors import DETECTORS, from_detr_release, from_transformers_detector
from vitrail_core.weights.format import METADATA_KEY, WEIGHTS_FILE, Weights, from_description
from vitrail_core.weights.from_timm import from_bare_state, from_timm
from vitrail_core.weights.from_transformers import from_transformers
from vitrail_core.weights.lstr import from_lstr_release
from vitrail_core.weights.maskformer import from_transformers_maskformer
from vitrail_core.weights.resnets import from_ibn_release

TENSOR_FILES = (WEIGHTS_FILE, "model.safetensors", "pytorch_model.bin")
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".pkl")
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
IMPORTERS = dict.fromkeys(DETECTORS, from_transformers_detector) | {"maskformer": from_transformers_maskformer}
# Authors' own files come with no description. Each is known by a tensor that those after it lack.
RELEASES = {
    "layer1.0.bn1.IN.weight": from_ibn_release,
    "shared_embed.layers.0.weight": from_lstr_release,
    "query_embed.weight": from_detr_release,
    "detr.query_embed.weight": from_detr_release,
}

Find = Callable[[str], Path | None]


def read_weights(source: str) -> Weights:
    path = _downloaded(source) if source.startswith(("https://", "http://")) else Path(source).expanduser()
    if path.is_file():
        # A config.json describes only the file that the libraries save with it.
        return _read(source, path, partial(_in_folder, path.parent) if path.name in TENSOR_FILES else lambda _: None)
    if path.is_dir():
        find = partial(_in_folder, path)
    elif HUB_ID.fullmatch(source) and path.suffix not in FILE_SUFFIXES and not source.startswith("runs/"):
        find = partial(_on_hub, source)
    else:
        raise InputError(f"Weights '{source}' are not a file, a folder or a hub id such as 'timm/resnet50.a1_in1k'.")
    # On the hub, timm's and transformers' names are the likely ones, and each miss is a request.
    names = TENSOR_FILES if path.is_dir() else TENSOR_FILES[1:] + TENSOR_FILES[:1]
    if (file := next(filter(None, map(find, names)), None)) is None:
        raise InputError(
            f"{source} holds none of {', '.join(TENSOR_FILES)}. A run has weights once its training has finished."
        )
    return _read(source, file, find)


def _read(source: str, file: Path, find: Find) -> Weights:
    tensors, metadata = _read_tensors(file)
    try:
        if METADATA_KEY in metadata:
            return from_description(source, metadata[METADATA_KEY], tensors)
        if (config_file := find("config.json")) is None:
            tensors = {name.removeprefix("module."): tensor for name, tensor in tensors.items()}  # DataParallel's
            return next((RELEASES[name] for name in RELEASES if name in tensors), from_bare_state)(source, tensors)
        config = read_json_object(config_file)
        if "model_type" not in config:
            return from_timm(source, config, tensors)
        processor_file = find("preprocessor_config.json")
        importer = IMPORTERS.get(config["model_type"], from_transformers)
        return importer(source, config, read_json_object(processor_file) if processor_file else None, tensors)
    except KeyError as error:
        raise InputError(f"Cannot import the weights {source}: {error} is missing.") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot import the weights {source}: {one_line(error)}.") from None


def _read_tensors(file: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        if file.suffix.lower() == ".safetensors":
            with safe_open(file, "pt") as opened:
                return {name: opened.get_tensor(name) for name in opened.keys()}, opened.metadata() or {}  # noqa: SIM118
        state = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{file} is not a file of plain tensors. Anything else could run code when loaded, so it is refused."
        ) from None
    except (SafetensorError, OSError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise InputError(f"{file} is damaged or is not a weights file: {one_line(error)}.") from None
    if isinstance(state, dict) and "pytorch-lightning_version" in state:
        raise InputError(f"{file} is a checkpoint, for resuming. Finish its run, and give the run folder.")
    for wrapper in ("model", "state_dict"):
        if isinstance(state, dict) and wrapper in state:
            state = state[wrapper]
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise InputError(f"{file} does not hold a state dict.")
    return state, {}


def _downloaded(address: str) -> Path:
    """Once, into torch's cache. As on its hub, a name such as resnet-59ea0ac6.pth gives the start of the SHA-256."""
    name = Path(address.partition("?")[0]).name
    path = Path(torch.hub.get_dir(), "vitrail", f"{hashlib.sha256(address.encode()).hexdigest()[:16]}-{name}")
    if not path.is_file():
        checksum = re.search(r"-([a-f0-9]{8,})\.\w+$", name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(address, str(path), checksum and checksum[1], progress=False)
        except (OSError, RuntimeError, ValueError, HTTPException) as error:
            raise InputError(
                f"Cannot download the weights {address}: {one_line(error)}. Fetch the file, and give it as --weights."
            ) from None
    return path


def _in_folder(folder: Path, name: str) -> Path | None:
    return folder / name if (folder / name).is_file() else None


def _on_hub(repository: str, name: str) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HFValidationError, LocalEntryNotFoundError, RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(repository, name))
    except RemoteEntryNotFoundError:
        return None
    except (OSError, HFValidationError, LocalEntryNotFoundError) as error:
        raise InputError(
            f"Weights '{repository}' are not on disk, and {name} could not be fetched from the Hugging Face hub "
            f"({one_line(error.__cause__ or error).split('. ')[0]}). Check the name and the connection, "
            "or give a folder."
        ) from None
