"""Layouts, side files, the protocol, and `score`."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from tests.helpers import metrics_of
from tests.reid.datasets import touch
from vitrail_core.errors import InputError
from vitrail_core.reid.layout import read_retrieval_set, read_sightings
from vitrail_core.reid.protocol import matches_and_junk, retrieval_figures, unmatched_queries
from vitrail_core.reid.side_labels import read_orientations
from vitrail_core.reid.sightings import Circumstances, RetrievalSet, Sightings

QUERY, GALLERY = ["1_c1_a.jpg", "2_c1_a.jpg"], ["1_c1_b.jpg", "1_c2_a.jpg", "1_c2_b.jpg", "2_c2_a.jpg"]


@pytest.fixture
def listed(tmp_path):
    """A set with name lists and no images, and features that get every query right."""
    (tmp_path / "name_query.txt").write_text("\n".join(QUERY))
    (tmp_path / "name_test.txt").write_text("\n".join(GALLERY))
    np.savez("features.npz", query=np.eye(2), gallery=np.eye(2)[[0, 0, 0, 1]])
    return "score", "veri776", "features.npz", "--data.root", tmp_path


def test_score_gives_the_reference_figures(cli, veri_sample):
    cli("score", "veri776", veri_sample / "features.npz", "--data.root", veri_sample, "--out", "run")
    metrics = metrics_of("run")
    assert metrics.pop("mAP_reranked") == pytest.approx(0.9641, abs=1e-3)
    assert metrics == pytest.approx({"mAP": 0.621278, "rank1": 0.912992, "rank5": 0.982122}, abs=1e-5)


def test_matches_junk_and_tracklets_are_the_datasets_own(veri_sample):
    retrieval = read_retrieval_set(veri_sample)
    for kind, file in enumerate(("gt_index.txt", "jk_index.txt")):
        theirs = [set(map(int, line.split())) for line in (veri_sample / file).read_text().splitlines()]
        assert [set(np.flatnonzero(matches_and_junk(retrieval, query)[kind]) + 1) for query in range(1678)] == theirs
    assert retrieval.circumstances.tracklets.max() + 1 == 2021


@given(st.integers(0, 10_000))
def test_figures_equal_scikit_learns_on_the_lists_without_junk(seed):
    rng = np.random.default_rng(seed)
    identities, cameras, distances = rng.integers(-1, 5, 30), rng.integers(2, size=30), rng.random((12, 18))
    sides = (Sightings(Path(), np.arange(count).astype(str), None, None) for count in (12, 18))
    retrieval, expected = RetrievalSet(*sides, Circumstances(12, cameras, None), identities, cameras), []
    for query, row in enumerate(distances):
        same = identities[12:] == identities[query]
        kept = (identities[12:] >= 0) & ~(same & (cameras[12:] == cameras[query]))
        if same[kept].any():
            ranked = same[kept][row[kept].argsort()]
            expected.append([average_precision_score(same[kept], -row[kept]), ranked[0], ranked[:5].any()])
    assert list(retrieval_figures(distances, retrieval).values()) == pytest.approx(np.mean(expected, axis=0))
    assert len(unmatched_queries(retrieval)) == 12 - len(expected)


def test_features_that_tell_nothing_apart_gain_nothing_from_the_order(cli, listed):
    np.savez("features.npz", query=np.ones((2, 3)), gallery=np.ones((4, 3)))
    cli(*listed, "--out", "run")
    assert metrics_of("run")["rank1"] == 0


def test_a_query_seen_only_by_its_own_camera_is_skipped_and_counted(cli, refused, listed):
    Path("name_query.txt").write_text("1_c1_a.jpg\n2_c2_b.jpg")
    printed = cli(*listed, "--out", "run").out
    assert all(words in printed for words in ("1 of 2 queries, such as '2_c2_b.jpg'", "from another camera"))
    assert metrics_of("run")["mAP"] == 1
    Path("name_query.txt").write_text("3_c1_a.jpg\n2_c2_b.jpg")
    assert "from another camera" in refused(*listed)


def test_market_junk_counts_for_nothing_and_a_distractor_is_wrong(cli, tmp_path):
    gallery = [
        "-1_c2s1_000401_03.jpg",
        "0000_c3s1_000151_01.jpg",
        "0001_c1s2_041171_02.jpg",
        "0001_c6s3_077467_04.jpg.jpg",
    ]
    root = tmp_path / "Market-1501-v15.09.15"
    touch(root, "query/0001_c1s1_001051_00.jpg", "query/Thumbs.db", *(f"bounding_box_test/{name}" for name in gallery))
    np.savez("features.npz", query=[[1, 0]], gallery=[[1, 0], [9, 1], [1, 0], [1, 1]])
    cli("score", "market1501", "features.npz", "--data.root", tmp_path, "--out", "run")
    assert (metrics_of("run")["mAP"], metrics_of("run")["rank1"]) == (0.5, 0)


def test_own_folders_may_name_cameras_and_without_them_a_querys_copy_is_junk(tmp_path):
    named = touch(
        tmp_path / "named", "Query/07/cam_2/a.JPG", "gallery/7/x_c02.png", "gallery/7/c3_1.png", "gallery/8/c1.png"
    )
    assert [each.tolist() for each in matches_and_junk(read_retrieval_set(named), 0)] == [
        [True, False, False],
        [False, True, False],
    ]
    plain = touch(
        tmp_path / "plain", "query/van/1.jpg", "gallery/van/1.jpg", "gallery/van/c3f0.jpg", "gallery/wagon/1.jpg"
    )
    (plain / "gallery/van/c3f0.jpg").write_bytes((plain / "query/van/1.jpg").read_bytes())
    retrieval = read_retrieval_set(plain)
    assert retrieval.circumstances.cameras is None
    assert [each.tolist() for each in matches_and_junk(retrieval, 0)] == [[True, False, False], [False, True, False]]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["query/IMG_1.jpg", "gallery/IMG_2.jpg"], "'IMG_1.jpg' does not say what it shows"),
        (["query/a/c1_0.jpg", "query/a/1.jpg", "gallery/a/c2_0.jpg"], "'a/1.jpg' does not"),
        (["query/a/c1_0.jpg", "gallery/a/0.jpg"], "Only one of"),
        (["query/all/1_c1_0.jpg", "query/all/2_c1_0.jpg"], "would count as one identity"),
        (["query/all/a.jpg", "gallery/all/b.jpg"], "no answer can be wrong"),
        (["query/1_c1_0.jpg"], "has none of the folders image_test"),
        (["query/1_c1_0.jpg", "gallery/notes.txt"], "holds no images"),
        (["query/1_c1_0.jpg", "gallery/1_c2_0.jpg", "name_test.txt"], "differ in 2 image"),
    ],
)
def test_a_layout_that_is_unclear_is_refused(tmp_path, names, words):
    with pytest.raises(InputError, match=words):
        read_retrieval_set(touch(tmp_path, *names))


@pytest.mark.parametrize(
    "text",
    [
        "t1 1_c2_a.jpg 1_c2_b.jpg \nt2 2_c2_a.jpg\n",
        "\ufeff1_c2_a.jpg  1_c2_b.jpg\r\n\r\n",
        '"pass 1";"image_test\\1_c2_a.jpg";"1_c2_b.jpg"\n;;\n2_c2_a.jpg;;',
        "1_c2_a.jpg\t1_c2_b.jpg",
    ],
)
def test_tracklet_files_as_they_are_typed(listed, tmp_path, text):
    Path("Tracklets.TXT").write_bytes(text.encode())
    tracklets = read_retrieval_set(tmp_path).circumstances.tracklets
    assert tracklets[1] == tracklets[2]
    assert set(tracklets) == {0, 1, 2}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a 1_c2_b.jpg", "'a' is also on line 1"),
        ("t 9_c2_a.jpg", "is not an image of"),
        ("1_c2_a.jpg", "already on line 1"),
        ("1_c1_b.jpg 1_c2_b.jpg", "several cameras"),
    ],
)
def test_a_bad_tracklet_is_refused_with_its_line(refused, listed, line, words):
    Path("tracklets.txt").write_text(f"a 1_c2_a.jpg\n\n{line}")
    message = refused(*listed)
    assert "tracklets.txt, line 3" in message
    assert words in message


def test_orientations_may_cover_only_some_images(tmp_path):
    training = read_sightings(touch(tmp_path, *(f"train/{name}" for name in GALLERY)), "train")
    Path("orientations.csv").write_text("image,view\n2_c2_a.jpg,left rear\ntrain/1_c1_b.jpg,front\n")
    assert read_orientations(tmp_path, training).tolist() == ["front", "", "", "left rear"]
    for second in ("2_c2_a.jpg,front", "1_c1_b.jpg,front,checked"):
        Path("orientations.csv").write_text(f"2_c2_a.jpg,rear\n{second}")
        with pytest.raises(InputError, match="line 2"):
            read_orientations(tmp_path, training)


def test_features_with_names_may_be_in_any_order(cli, listed):
    np.savez("features.npz", query=np.eye(2)[::-1], query_names=QUERY[::-1], gallery=np.eye(2)[[0, 0, 0, 1]])
    cli(*listed, "--out", "run")
    assert metrics_of("run")["mAP"] == 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"query": None}, "has no array 'query'"),
        ({"query": np.eye(3)}, "each of the dataset's 2 images"),
        ({"query": np.ones((2, 3))}, "differ in width"),
        ({"query": np.array([[1, 0], [np.nan, 1]])}, "row 1 of 'query'"),
        ({"query": np.zeros((2, 2))}, "row 0 of 'query'"),
        ({"query": np.array([[print, 1]] * 2)}, "not a file of features"),
        ({"query": np.zeros((2, 10**6))}, "past the limit"),
        ({"query_names": ["a", "b"]}, "of other query images"),
    ],
)
def test_bad_features_are_refused(refused, listed, changes, words):
    arrays = {"query": np.eye(2), "gallery": np.ones((4, 2))} | changes
    np.savez_compressed("features.npz", **{name: each for name, each in arrays.items() if each is not None})
    message = refused(*listed)
    assert "features.npz" in message
    assert words in message


def test_an_ensemble_adds_its_members_distances(cli, listed):
    np.savez("a.npz", query=[[1, 0], [1, 1]], gallery=[[1, 0], [1, 0], [1, 0.9], [-1, 1]])
    cli(*listed[:3], "a.npz", *listed[3:], "--out", "both")
    cli(*listed[:2], "a.npz", *listed[3:], "--out", "one")
    assert metrics_of("one")["mAP"] < 1
    assert metrics_of("both") == {"ensemble_mAP": 1, "ensemble_rank1": 1, "ensemble_rank5": 1}
