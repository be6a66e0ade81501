"""DMT's unsupervised adaptation."""

import hashlib
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from lightning import Callback, LightningModule, Trainer
from safetensors import SafetensorError
from safetensors.torch import load_file, save, save_file
from torch import Tensor, nn

from vitrail_core.errors import InputError, NothingToLearn
from vitrail_core.exchange import PADDING, Relabellable
from vitrail_core.files import replacing
from vitrail_core.logs import log_values
from vitrail_core.reid.clustering import NOISE, Clustering, Clusters
from vitrail_core.reid.neighbours import for_algebra


class PseudoLabels(Callback):
    """Before a `fit`, cluster the test images, and train on the clusters in place of the training set.

    It sees the data only as `Relabellable`, which tells it no identity. For the fit, the network's classifier is one
    made of the clusters' centres. The clusters are kept in `pseudo_labels/` in the trainer's root folder, under a
    digest of the network and the settings, so that a restart has the same. To cluster again, fit again.
    """

    def __init__(self, clustering: Clustering = Clustering()) -> None:
        self.clustering = clustering
        self._classifier: nn.Module | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """The one hook at which the processes have met, and DDP has not yet wrapped the network."""
        if stage != "fit":
            return
        data, network = self._parts(trainer, pl_module)
        clusters = self._clusters(trainer, data, network)
        count, noise = len(clusters.centres), int((clusters.labels == NOISE).sum())
        found = f"{count:,} clusters, with {noise:,} of {len(clusters.labels):,} images left as noise"
        if count < data.identities:
            # Much noise means that no group was dense enough, and little that the groups ran together.
            option = "min_samples" if 2 * noise > len(clusters.labels) else "eps"
            raise NothingToLearn(
                f"DBSCAN found {found}, and a batch needs {data.identities}. "
                f"Lower callbacks.pseudo_labels.clustering.{option}, or data.batch_size"
            )
        trainer.print(f"Pseudo-labels: {found}.")
        self._counts = {"pseudo_labels/clusters": count, "pseudo_labels/noise": noise}
        data.relabel(clusters.labels.numpy())
        self._classifier, network.classifier = (
            network.classifier,
            nn.Linear(clusters.centres.shape[1], count, bias=False),
        )
        network.classifier.load_state_dict({"weight": clusters.centres})
        network.adapted.fill_(1)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._classifier is not None:
            data, network = self._parts(trainer, pl_module)
            data.relabel(None)
            network.classifier, self._classifier = self._classifier.to(network.classifier.weight), None

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0:  # DMT builds a new optimiser for each epoch
            for optimizer in trainer.optimizers:
                optimizer.state.clear()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == 1:
            log_values(trainer, self._counts)

    def _parts(self, trainer: Any, pl_module: LightningModule) -> tuple[Relabellable, Any]:
        if not isinstance(trainer.datamodule, Relabellable):
            raise InputError("PseudoLabels needs data that can be relabelled, as datamodules.Veri776 can.")
        return trainer.datamodule, pl_module.network

    def _clusters(self, trainer: Trainer, data: Relabellable, network: nn.Module) -> Clusters:
        images, first = data.unlabelled(), trainer.is_global_zero
        tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
        digest = hashlib.sha256(save(tensors) + repr(self.clustering).encode()).hexdigest()
        of_images = torch.tensor(list(images.digest.encode()), dtype=torch.uint8)
        path = Path(trainer.default_root_dir, "pseudo_labels", f"{digest[:16]}.safetensors")
        if not trainer.strategy.broadcast(path.is_file()):
            features = _features(trainer, data, network)
            if first:
                found = self.clustering(for_algebra(features), images.cameras, images.tracklets)
                with replacing(path) as draft:
                    save_file(found._asdict() | {"images": of_images}, draft)
        try:
            stored = trainer.strategy.broadcast(load_file(path) if first else {})
            clusters, same = Clusters(stored["labels"], stored["centres"]), torch.equal(stored["images"], of_images)
        except SafetensorError, KeyError:
            raise InputError(f"{path} is not as the run left it. Restore it, or choose another --out.") from None
        if not same:
            raise InputError(
                f"The test images or tracklets have changed since {path} was made. "
                "Restore them, or choose another --out."
            )
        return clusters


@torch.no_grad()
def _features(trainer: Trainer, data: Relabellable, network: Any) -> Tensor:
    """[N, D] on every process: the mean of two views' unit vectors."""
    device, was_training = trainer.strategy.root_device, network.training
    network.to(device).eval()
    features = torch.zeros(len(data.unlabelled().cameras) + 1, network.classifier.in_features, device=device)
    for images, indices in data.unlabelled_batches():
        features[indices] = F.normalize(network(images).features.float()).unflatten(0, (2, -1)).mean(0)
    network.train(was_training)
    return trainer.strategy.reduce(features[:PADDING], reduce_op="sum")
