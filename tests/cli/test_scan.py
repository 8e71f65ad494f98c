import gzip
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from streamdetect import Pipeline
from streamdetect.cli.scan import command
from streamdetect.errors import InputError

SETTINGS = {"detectors": [{"type": "mahalanobis"}]}
READERS = {"csv": pd.read_csv, "ndjson": lambda path: pd.read_json(path, lines=True), "parquet": pd.read_parquet}


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.toml").write_text('[[detectors]]\ntype = "mahalanobis"\n')
    frame = pd.DataFrame({"ts": pd.date_range("2024-01-31", periods=900, freq="min"), "id": range(900)})
    frame["x"] = np.random.default_rng(0).normal(size=900).round(3)
    frame.loc[800, "x"] = 50
    frame.to_csv("in.csv", index=False)
    return frame


def scan(*arguments):
    return CliRunner().invoke(command, ["--settings", "s.toml", *arguments], catch_exceptions=False)


def test_scan_gives_the_alerts_of_the_library_whichever_way_the_file_runs(frame):
    expected = Pipeline(SETTINGS).process(frame).alerts
    frame[::-1].to_csv("newest.csv", index=False)
    for name, row in (("in.csv", 801), ("newest.csv", 100)):
        alerts = [json.loads(line) for line in scan(name, "--json").stdout.splitlines()]
        assert [{key: alert[key] for key in expected[0]} for alert in alerts] == expected
        assert [(alert["row"], alert["labels"]) for alert in alerts if alert["seq"] == 800] == [(row, {"id": "800"})]


def test_scan_says_what_it_understood(frame):
    frame.astype({"x": object}).assign(x=lambda f: f.x.mask(f.id == 4, "oops\x1b[2J")).to_csv("in.csv", index=False)
    said = scan("in.csv").stderr
    for words in ("900 rows of 3 fields", "time     ts", "scored   x", "unscored id", "1 value", "row 5, field 'x'"):
        assert words in said
    assert "\x1b" not in said


@pytest.mark.parametrize("extension", READERS)
def test_output(frame, extension):
    frame.assign(note="=1+1", score=2.0).to_csv("in.csv", index=False)
    scan("in.csv", "--fields", "x", "--output", f"out.{extension}")
    table = READERS[extension](f"out.{extension}")
    np.testing.assert_allclose(table.score, Pipeline(SETTINGS).process(frame).scores["mahalanobis"].score, atol=1e-9)
    assert pd.Timestamp(table.time[1]) == pd.Timestamp("2024-01-31T00:01Z")
    assert (table.row[800], table.anomaly[800], table["input.score"][800]) == (801, True, 2)
    assert table.note[0] == ("'=1+1" if extension == "csv" else "=1+1")


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [("a,b\nred,big\nblue,small\n", [], "no numeric field"), ("a,b\n1,2\n", ["--fields", "c"], "only a, b")],
)
def test_a_failed_run_leaves_the_output_as_it_was(frame, tmp_path, text, options, words):
    (tmp_path / "out.csv").write_text("precious")
    (tmp_path / "in.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        scan("in.csv", "--output", "out.csv", *options)
    assert (tmp_path / "out.csv").read_text() == "precious"
    assert len(list(tmp_path.iterdir())) == 3


def test_alerts_are_printed_while_the_pipe_is_open(frame):
    arguments = [sys.executable, "-m", "streamdetect", "scan", "-", "--json", "--settings", "s.toml"]
    text = frame.to_csv(index=False).encode()
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(text)
        process.stdin.flush()
        first = process.stdout.readline()
        process.stdin.close()
        rest = process.stdout.read()
    assert b'"row":801' in first + rest
    assert subprocess.run(arguments, input=gzip.compress(text), capture_output=True).stdout == first + rest


def test_scan_warns_of_hosts_that_it_scores_as_one_series(frame):
    frame.drop(columns="ts").assign(host=["a", "b"] * 450, y=1).to_csv("in.csv", index=False)
    assert "different values of 'host'" in scan("in.csv").stderr
    assert "warning" not in scan("in.csv", "--key-field", "host").stderr
