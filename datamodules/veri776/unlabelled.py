"""A test set with its identities taken away."""

import hashlib

import numpy as np

from vitrail_core.exchange import Unlabelled
from vitrail_core.files import read_bytes
from vitrail_core.reid.sightings import Numbers, RetrievalSet


def without_identities(retrieval: RetrievalSet) -> tuple[Numbers, Unlabelled]:
    """An order of the images, and what may be known of them in that order.

    File names start with the identity, so even their order would tell of it. This one follows from the files' bytes.
    """
    (queries, cameras, tracklets), places = retrieval.circumstances, np.arange(len(retrieval))
    cameras = np.zeros_like(places) if cameras is None else cameras
    digests = np.array([hashlib.sha256(read_bytes(retrieval.path(index))).hexdigest() for index in range(len(places))])
    order = np.lexsort([cameras, places >= queries, digests])
    groups = places if tracklets is None else np.append(places[:queries], queries + tracklets)
    _, firsts, numbers = np.unique(groups[order], return_index=True, return_inverse=True)
    tracklets = firsts.argsort().argsort()[numbers]  # renumbered as they first appear
    digest = hashlib.sha256(b"".join(each.tobytes() for each in (digests[order], cameras[order], tracklets)))
    return order, Unlabelled(cameras[order], tracklets, digest.hexdigest())
