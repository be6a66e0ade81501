"""TuSimple's files and metric."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.lane_scores import score_lane_by_lane
from tests.helpers import metrics_of
from tests.lanes.datasets import read_lines, write_lines
from vitrail_core.lanes.labels import Frame, read_labels, write_lanes
from vitrail_core.lanes.scores import frame_scores

LINE = {"raw_file": "clips/a/20.jpg", "h_samples": [10, 20, 30], "lanes": [[-2, 50, 60], [300, 310, 320]]}
OTHER = LINE | {"raw_file": "clips/b/20.jpg"}


def random_frames(seed):
    rng, truth, found = np.random.default_rng(seed), [], []
    for number in range(8):
        rows = np.sort(rng.choice(700, rng.choice([1, 9, 20]), replace=False)).astype(float)
        lanes = rng.uniform(0, 1280, (5, 1)) + rng.normal(0, 1, (5, 1)) * (rows - 300)
        lanes[rng.random(lanes.shape) < 0.2] = -2
        truth.append(Frame(f"{number}.jpg", rows, lanes[: rng.integers(6)], ""))
        guesses = lanes[rng.integers(5, size=rng.integers(8))]
        found.append(guesses + (guesses >= 0) * rng.normal(0, 14, guesses.shape))
    return truth, found


@given(st.integers(0, 10_000))
def test_scores_equal_the_lane_by_lane_way(seed):
    truth, found = random_frames(seed)
    np.testing.assert_allclose(
        frame_scores(truth, found), list(map(score_lane_by_lane, truth, found, strict=True)), atol=1e-12
    )


@given(st.integers(0, 10_000))
def test_written_lanes_read_back(tmp_path_factory, seed):
    truth, path = random_frames(seed)[0], tmp_path_factory.getbasetemp() / "written.json"
    write_lanes(path, truth)
    for written, read in zip(truth, read_labels(path), strict=True):
        np.testing.assert_equal(tuple(read[:3]), tuple(written[:3]))


def test_accuracy_stays_a_fraction_with_more_lanes_than_tusimple_has():
    frame = Frame("", np.arange(5.0), np.arange(8.0)[:, None] * 100 + np.zeros(5), "")
    assert frame_scores([frame] * 2, [frame.lanes, frame.lanes[:6]]).tolist() == [[1, 0, 0], [6 / 7, 0, 1 / 7]]


@pytest.mark.parametrize(
    ("folder", "file", "expected"),
    [
        ("tusimple", "predictions/hough.json", (0.755536, 0.511667, 0.523333)),
        ("tusimple-labels", "fixed-lanes-prediction.json", (0.653478, 0.696531, 0.647705)),
    ],
)
def test_score_gives_the_official_evaluators_figures(cli, tusimple_sample, folder, file, expected):
    root = tusimple_sample.with_name(folder)
    cli("score", "tusimple", root / file, "--data.root", root, "--out", "run")
    assert metrics_of("run") == pytest.approx(dict(zip(("accuracy", "FP", "FN"), expected, strict=True)), abs=1e-6)


def scoring(labels, predictions, *options):
    write_lines(Path("test_label.json"), labels)
    return "score", "tusimple", write_lines(Path("found.json"), predictions), "--data.root", ".", *options


def test_a_slow_frame_is_forfeited_and_the_tolerance_can_be_set(cli):
    shifted = LINE | {"lanes": [[-2, 60, 70], [310, 320, 330]]}
    printed = cli(*scoring([LINE, OTHER], [OTHER | {"run_time": [1, 201]}, shifted]), "--out", "a").out
    assert "1 frame(s) have a run_time over 200 ms" in printed
    assert metrics_of("a") == {"accuracy": 0.5, "FP": 0, "FN": 0.5}
    cli(*scoring([LINE], [shifted]), "--model.tolerance", 5, "--out", "b")
    assert metrics_of("b")["FN"] == 1


def test_lanes_of_points_are_read_at_the_rows_in_any_order():
    lanes = [[[60, 30], [50, 20], [-2, 5]], [[300, 10], [320, 30]]]
    given_rows, own_rows = read_labels(
        write_lines(Path("a.json"), [LINE | {"lanes": lanes}, {"raw_file": "b", "lanes": lanes}])
    )
    assert given_rows.lanes.tolist() == LINE["lanes"]
    np.testing.assert_allclose(own_rows.lanes[1], 290 + np.linspace(10, 30, 56))


def test_no_lane_of_points_falls_between_the_rows_and_a_frame_without_any_has_rows():
    lines = [{"raw_file": "a", "lanes": []}, {"raw_file": "b", "lanes": [[[0, 0], [9, 550]], [[100, 502], [900, 504]]]}]
    empty, flat = read_labels(write_lines(Path("a.json"), lines))
    assert flat.lanes[1].max() == 500
    assert empty.lanes.shape == (0, 57)


def test_a_file_as_windows_saves_it_reads_the_same(cli):
    command = scoring([], [LINE, OTHER], "--out", "run")
    Path("test_label.json").unlink()
    lines = (json.dumps(line | {"raw_file": line["raw_file"].replace("/", "\\")}) for line in (LINE, OTHER))
    Path("Test_Label.JSON").write_bytes(("\ufeff" + "\r\n\r\n".join(lines) + "\r\n \r\n").encode())
    cli(*command)
    assert metrics_of("run")["accuracy"] == 1


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"raw_file": "a", "lanes": [[1', "truncated"),
        ("[]", "Expected `object`"),
        ('{"raw_file": "a", "lanes": [[NaN]], "h_samples": [1]}', "malformed"),
        ('{"raw_file": "a", "lanes": ' + "[" * 100_000, "Each line should be"),
        ({"raw_file": None}, "raw_file"),
        ({"raw_file": LINE["raw_file"]}, "already on line 1"),
        ({"lanes": [[1, 2, 3], [1, 2]]}, "lane 2 has 2 values, and h_samples has 3 rows"),
        ({"lanes": [[1, None, 3]]}, "lanes[0][1]"),
        ({"lanes": [[1, [2, 3], 4]]}, "mixes numbers and points"),
        ({"lanes": [[0.1, 0.2, 0.3]]}, "fractions"),
        ({"lanes": [[1, 2, 3]] * 101}, "limit of 100 lanes"),
        ({"h_samples": [10, 10, 30]}, "no row twice"),
        ({"lanes": [[[1, 30], [2, 10], [3, 20]]]}, "lane 1 turns back"),
        ({"h_samples": None}, "needs 'h_samples'"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_label_line_is_refused_with_its_file_and_line(refused, bad, cause):
    command = scoring([], [LINE])
    Path("test_label.json").write_text(
        f"{json.dumps(LINE)}\n\n{bad if isinstance(bad, str) else json.dumps(OTHER | bad)}"
    )
    message = refused(*command)
    assert "test_label.json, line 3: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("predictions", "words"),
    [
        ([LINE], "lacks 1 labelled frame(s), such as 'clips/b/20.jpg'"),
        ([LINE, LINE | {"raw_file": "c"}], "found.json, line 2: 'c' is not a labelled frame"),
        ([LINE, OTHER | {"lanes": [[1, 2]]}], "found.json, line 2: lane 1 has 2 values"),
        ([LINE, OTHER | {"h_samples": [1, 2, 3]}], "found.json, line 2: its h_samples differ"),
        ([each | {"lanes": [[0.1, 0.5, 1.1]]} for each in (LINE, OTHER)], "given as fractions"),
        ([], "holds no frames"),
    ],
)
def test_predictions_that_do_not_fit_the_labels_are_refused(refused, predictions, words):
    assert words in refused(*scoring([LINE, OTHER], predictions))
    assert read_lines(Path("found.json")) == predictions
