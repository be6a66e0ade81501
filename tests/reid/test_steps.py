"""Each test-time step, and the clustering, against a dense statement of its formula."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.cluster import DBSCAN

from benchmarks.reranking import dense_jaccard, dense_reranking
from vitrail_core.reid import neighbours, reciprocal
from vitrail_core.reid.clustering import Clustering
from vitrail_core.reid.features import Features
from vitrail_core.reid.post_processing import STEPS, Evidence, PostProcessing
from vitrail_core.reid.reciprocal import Reranking
from vitrail_core.reid.sightings import Circumstances
from vitrail_core.reid.tracklets import weighted_tracklets
from vitrail_core.reid.whitening import whiten_by_camera

SEEDS, QUERIES, TOTAL = st.integers(0, 10_000), 9, 69
OFF = PostProcessing(**{key: value for off in STEPS.values() for key, value in off.items()})


@pytest.fixture(scope="module", autouse=True)
def _many_small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "BLOCK", 29)
        patch.setattr(neighbours, "GROUP", 3)
        patch.setattr(reciprocal, "PIECE", 2000)
        yield


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def squared(a, b):
    return ((a[:, None] - b) ** 2).sum(2)


def random_features(seed):
    rng = np.random.default_rng(seed)
    return unit(
        rng.normal(size=(7, 8))[rng.integers(7, size=TOTAL)] + rng.uniform(0.1, 0.9) * rng.normal(size=(TOTAL, 8))
    )


def random_circumstances(seed):
    rng = np.random.default_rng([seed, 1])
    tracklets = np.unique(rng.integers(25, size=TOTAL - QUERIES), return_inverse=True)[1]
    return Circumstances(QUERIES, rng.permutation(np.arange(TOTAL) % 3), tracklets)


def dense_whitening(x, cameras, ridge, first=0):
    whitened = np.empty_like(x)
    for item, camera in enumerate(cameras):
        own = x[first:][cameras[first:] == camera]
        whitened[item] = np.linalg.inv(own.T @ own + len(own) * ridge * np.eye(x.shape[1])) @ (x[item] - own.mean(0))
    return unit(whitened)


def dense_tracklets(query, gallery, tracklets):
    pooled = []
    for tracklet in range(tracklets.max() + 1):
        frames = gallery[tracklets == tracklet]
        apart = squared(query, frames)
        selected = apart.min(1) < 0.6 if (apart < 0.6).any() else [apart.min(1).argmin()]
        pooled.append(np.average(frames, axis=0, weights=1 / (apart[selected].mean(0) + 0.01)))
    return np.array(pooled)


@given(SEEDS, st.integers(1, 80), st.integers(0, 40))
def test_neighbours_equal_a_full_sort(seed, count, queries):
    x = random_features(seed) * np.linspace(0.5, 2, TOTAL)[:, None]
    nearest, farthest, between = neighbours.find_neighbours(torch.from_numpy(x), count, queries)
    assert (nearest == squared(x, x).argsort(1)[:, :count]).all()
    assert_allclose(farthest, squared(x, x).max(1))
    assert_allclose(between, squared(x[:queries], x[queries:]))


@given(SEEDS, st.sampled_from([(20, 6, 0.3), (7, 2, 0.6), (50, 15, 0.3), (5, 1, 0), (1, 4, 0.5), (100, 100, 0.3)]))
def test_reranking(seed, constants):
    x = torch.from_numpy(random_features(seed))
    assert_allclose(Reranking(*constants)(x, QUERIES), dense_reranking(x, QUERIES, *constants), atol=1e-5)


def test_features_that_are_all_alike_are_reranked_and_clustered_without_fault():
    x = torch.ones(TOTAL, 4) / 2
    assert Reranking()(x, QUERIES).isfinite().all()
    assert len(Clustering()(x, np.zeros(TOTAL, int), np.arange(TOTAL)).centres) <= 1


@given(SEEDS, st.sampled_from([0.0005, 0.18]), st.sampled_from([0, QUERIES]))
def test_camera_whitening(seed, ridge, first):
    x, cameras = random_features(seed), random_circumstances(seed).cameras
    assert_allclose(
        whiten_by_camera(torch.from_numpy(x), cameras, ridge, first), dense_whitening(x, cameras, ridge, first)
    )


def test_a_camera_that_the_gallery_lacks_is_whitened_by_all_of_it():
    x, cameras = random_features(0), np.append(5, np.arange(TOTAL - 1) % 2)
    expected = dense_whitening(x, np.zeros(TOTAL), 0.18, QUERIES)[0]
    assert_allclose(whiten_by_camera(torch.from_numpy(x), cameras, 0.18, QUERIES)[0], expected)


@given(SEEDS)
def test_weighted_tracklets(seed):
    parts = (*np.split(random_features(seed), [QUERIES]), random_circumstances(seed).tracklets)
    assert_allclose(weighted_tracklets(*map(torch.from_numpy, parts)), dense_tracklets(*parts))


def dense_pipeline(steps, identity, camera, orientation, known):
    def matched(x):
        query, gallery = np.split(x, [QUERIES])
        if steps.tracklets:
            gallery = dense_tracklets(query, gallery, known.tracklets)
        constants = (7, 2, 0.6) if steps.tracklets else (50, 15, 0.3)
        pooled = torch.from_numpy(np.concatenate([query, gallery]))
        apart = dense_reranking(pooled, QUERIES, *constants) if steps.reranking else squared(query, gallery)
        return apart[:, known.tracklets] if steps.tracklets else apart

    def fused(features):
        x = (features.augmented if steps.augmentation_test else features.plain).numpy()
        return (
            (matched(x) + matched(dense_whitening(x, known.cameras, steps.fusion, QUERIES))) / 2
            if steps.fusion
            else matched(x)
        )

    same_camera = known.cameras[:QUERIES, None] == known.cameras[QUERIES:]
    bias = steps.camera_bias * fused(camera) + steps.orientation_bias * fused(orientation)
    return fused(identity) - bias + 10 * same_camera * steps.camera_verification


def random_evidence(seed):
    return Evidence(*(Features(*(torch.from_numpy(random_features([seed, k, v])) for v in (0, 1))) for k in range(3)))


@pytest.mark.parametrize(
    "chosen", [*([name] for name in STEPS), list(STEPS), [*STEPS][:2] + [*STEPS][3:]], ids="+".join
)
@settings(max_examples=6)
@given(SEEDS)
def test_each_step_alone_and_all_together(chosen, seed):
    steps = replace(OFF, **{key: getattr(PostProcessing(), key) for name in chosen for key in STEPS[name]})
    evidence, known = random_evidence(seed), random_circumstances(seed)
    assert_allclose(steps.distances(evidence, known), dense_pipeline(steps, *evidence, known), atol=1e-5)
    assert not torch.allclose(steps.distances(evidence, known), OFF.distances(evidence, known))


@pytest.mark.gpu
def test_a_gpu_post_processes_and_clusters_as_the_cpu_does():
    evidence, known = random_evidence(0), random_circumstances(0)
    on_gpu = Evidence(*(Features(each.plain.cuda(), each.augmented.cuda()) for each in evidence))
    assert_allclose(
        PostProcessing().distances(on_gpu, known).cpu(), PostProcessing().distances(evidence, known), atol=1e-5
    )
    found = (
        Clustering(k1=8, min_samples=4)(each.identity.plain, known.cameras, np.arange(TOTAL))
        for each in (on_gpu, evidence)
    )
    torch.testing.assert_close(*found)


def test_the_ablation_adds_the_steps_that_are_on_one_at_a_time():
    rows = dict(PostProcessing(tracklets=False).one_by_one())
    assert list(rows) == [name for name in STEPS if name != "weighted tracklets"]
    assert rows["re-ranking"] == replace(OFF, augmentation_test=True, reranking=True)
    assert rows["orientation bias"] == PostProcessing(tracklets=False)


@given(SEEDS, st.sampled_from([(30, 6, 10), (8, 3, 4)]), st.sampled_from([0.3, 0.1]))
def test_clustering(seed, constants, share):
    (k1, k2, least), known = constants, random_circumstances(seed)
    x = dense_whitening(plain := random_features(seed), known.cameras, 0.0005)
    gallery = x[QUERIES:].copy()
    for frame, tracklet in enumerate(known.tracklets):
        x[QUERIES + frame] = share * gallery[frame] + (1 - share) * gallery[known.tracklets == tracklet].mean(0)
    jaccard = dense_jaccard(2 - 2 * x @ x.T, squared(x, x).argsort(1), k1, k1 // 2 + 1, k2, TOTAL).clip(0)
    cosine = (1 - unit(x) @ unit(x).T) / 2
    distances = (0.9 * jaccard + 0.1 * cosine / cosine.max(1, keepdims=True)).clip(0, 1)
    labels = DBSCAN(0.55, min_samples=least, metric="precomputed").fit_predict(distances)

    clustering = Clustering(own_share=share, k1=k1, k2=k2, min_samples=least)
    assert_allclose(clustering.near_pairs(torch.from_numpy(x)).toarray(), distances * (distances <= 0.55), atol=1e-5)
    found = clustering(torch.from_numpy(plain), known.cameras, np.append(np.arange(QUERIES), QUERIES + known.tracklets))
    assert found.labels.tolist() == labels.tolist()
    assert_allclose(
        found.centres, np.reshape([x[labels == label].mean(0) for label in range(labels.max() + 1)], (-1, 8))
    )
