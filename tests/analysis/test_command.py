import json
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from streamdetect.analysis import outliers
from streamdetect.cli import main


def run(*arguments):
    return CliRunner().invoke(main, ["outliers", *map(str, arguments)], catch_exceptions=False)


def lines(result):
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def table():
    values = np.random.default_rng(0).normal(size=(60, 3)).round(3)
    values[6, 1] = 25
    frame = pd.DataFrame(values, columns=["a", "b", "c"])
    return frame.assign(sample=[f"s{n}" for n in range(1, 61)], site=["north", "south"] * 30)


@pytest.fixture
def path(table, tmp_path):
    table.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_json_is_the_librarys_ranking_of_every_row(table, path):
    assert lines(run(path, "--json")) == list(outliers(table))


def test_the_table_names_the_row_and_the_field(path):
    output = run(path, "--top", 1).stdout.splitlines()
    assert output[0].startswith("mve flags")
    assert re.match(r" +7 +[\d.]+  outlier  s7 +b is 25, expected ", output[-1])


def test_options_reach_the_method(table, path):
    options = ["--method", "lof", "--neighbours", 5, "--no-standardise", "--fields", "b,c", "--where", "site=north"]
    expected = outliers(table, "lof", neighbours=5, standardise=False, fields="b,c", where="site=north")
    assert lines(run(path, *options, "--json", "--top", 4)) == expected.top(4)


def test_flagged_shows_the_outliers_only(path):
    assert [row["row"] for row in lines(run(path, "--method", "grubbs", "--flagged", "--json"))] == [7]


def test_a_reference_and_labels_print_the_sweep(table, path, tmp_path):
    table[table["site"] == "south"].to_csv(tmp_path / "normal.csv", index=False)
    output = run(path, "--reference", tmp_path / "normal.csv", "--label", "site").stdout
    assert output.startswith("ocsvm flags")
    assert output.count("chosen") == 1


def test_categories_show_the_graph_and_stay_text(tmp_path):
    pairs = [("linux", "bash"), ("windows", "cmd")] * 50 + [("linux", "\x1b[2J")]
    (tmp_path / "hosts.json").write_text(json.dumps([{"os": os, "shell": shell} for os, shell in pairs]))
    output = run(tmp_path / "hosts.json", "--top", 1).stdout
    assert "cliques: os + shell" in output
    assert r"os=linux shell=\x1b[2J (in 1 row)" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "ocsvm"], "needs a reference"),
        (["--level", "high"], "level: "),
        (["--where", "x=1"], "no field 'x'"),
    ],
)
def test_bad_input_ends_with_one_line(path, options, message):
    result = run(path, *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr.splitlines()[-1]
