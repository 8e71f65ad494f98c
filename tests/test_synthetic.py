import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from streamdetect import InputError
from streamdetect.analysis import outliers
from streamdetect.cli import main
from streamdetect.synthetic import SCENARIOS, generate


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("rows", [100, 2_345])
def test_a_seed_fixes_the_stream_and_its_truth(name, rows):
    stream = generate(name, rows, seed=1)
    table = pd.DataFrame(stream.columns | stream.labels)
    assert len(table) == rows
    assert table[list(stream.columns)].equals(pd.DataFrame(generate(name, rows, seed=1).columns))
    assert not table[list(stream.columns)].equals(pd.DataFrame(generate(name, rows, seed=2).columns))
    assert np.flatnonzero(table["is_anomaly"]).tolist() == stream.anomalies.tolist()
    assert np.flatnonzero(table["is_change"]).tolist() == stream.changes.tolist()
    assert len(stream.anomalies) + len(stream.changes) > 0


def test_the_mean_jumps_by_one_more_each_time():
    stream = generate("jumping-mean")
    means = [part.mean() for part in np.split(stream.columns["value"], stream.changes)]
    assert stream.changes.tolist() == list(range(1_000, 10_000, 1_000))
    np.testing.assert_allclose(np.diff(means), range(1, 10), atol=0.2)


def test_the_noise_of_the_autoregression_alternates():
    stream = generate("jumping-variance")
    z = stream.columns["value"]
    noise = z[2:] - 0.6 * z[1:-1] + 0.5 * z[:-2]
    np.testing.assert_allclose([part.var() for part in np.split(noise, stream.changes - 2)], [1, 9] * 5, rtol=0.15)


def test_seasonal_anomalies_stand_out_from_the_week_before():
    stream = generate("seasonal")
    value, week, (shift,) = stream.columns["value"], 7 * 288, stream.changes
    rows = np.arange(week, shift)
    unusual = rows[np.abs(value[rows] - value[rows - week]) > 12]
    assert set(stream.anomalies) & set(rows) <= set(unusual) <= {*stream.anomalies, *(stream.anomalies + week)}
    assert np.mean(value[shift:] - value[shift - 2 * week : -2 * week]) == pytest.approx(25, abs=1)


def test_contamination_takes_a_multivariate_method_to_find():
    stream = generate("contaminated")
    assert outliers(stream.columns, "mve").outlier[stream.anomalies].all()
    assert outliers(stream.columns, "robust_z").outlier[stream.anomalies].mean() < 0.6


def test_mixed_anomalies_are_exactly_the_records_that_break_their_services_habits():
    stream = generate("mixed")
    table = pd.DataFrame(stream.columns)
    by_service = table.groupby("service")
    odd_size = (table["log_bytes"] - by_service["log_bytes"].transform("median")).abs() > 2.5
    odd_protocol = table["protocol"] != by_service["protocol"].transform(lambda values: values.mode()[0])
    assert np.flatnonzero(odd_size | odd_protocol).tolist() == stream.anomalies.tolist()


@pytest.mark.parametrize("arguments", [("storm",), ("mixed", 5), ("mixed", 10**9), ("mixed", 100, -1)])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InputError):
        generate(*arguments)


def test_the_command_keeps_the_truth_apart_from_the_records(tmp_path):
    records, truth = tmp_path / "records.csv", tmp_path / "truth.json"
    arguments = ["generate", "contaminated", "--rows", "500", "--seed", "3"]
    assert CliRunner().invoke(main, [*arguments, "--output", records, "--truth", truth]).exit_code == 0
    assert list(pd.read_csv(records)) == ["time", "x1", "x2", "x3", "x4", "x5"]
    assert json.loads(truth.read_text())["anomalies"] == generate("contaminated", 500, 3).anomalies.tolist()
    assert CliRunner().invoke(main, arguments).stdout == records.read_text()
