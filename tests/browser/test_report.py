import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from streamdetect.synthetic import generate
from tests.servers import run_cli

pytestmark = pytest.mark.xdist_group("browser")
MARKUP = "</script><img src=x onerror=alert(1)>"


def report(page, folder, table, *options):
    if isinstance(table, pd.DataFrame):
        table.to_csv(folder / "table.csv", index=False)
        table = folder / "table.csv"
    run = run_cli("report", table, "--output", folder / "report.html", *options)
    assert run.returncode == 0, run.stderr
    page.context.set_offline(True)
    page.goto((folder / "report.html").as_uri())
    expect(page.locator("#scores .js-plotly-plot")).to_be_visible()


def figures(page):
    return set(page.evaluate("[...document.querySelectorAll('.js-plotly-plot')].map(e => e.closest('[id]').id)"))


def test_a_series_gets_every_figure_and_its_names_stay_text(page, tmp_path):
    frame = pd.DataFrame(generate("contaminated", 3_000).columns).rename(columns={"x1": MARKUP})
    frame.loc[2_000, MARKUP] = 500
    report(page, tmp_path, frame, "--plot", f"{MARKUP},x2")
    assert figures(page) == {"timeline", "scores", "regression", "distances", "boxes"}
    expect(page.locator("#summary")).to_contain_text("The strangest is row 2,001")
    expect(page.locator("#ranking tr").nth(1)).to_contain_text(f"{MARKUP} is 500")
    expect(page.locator("#regression .xtitle")).to_have_text(MARKUP)
    page.locator("#incidents button").first.click()
    expect(page.locator("#timeline [role=status]")).to_contain_text(f"{MARKUP} is 500")
    assert page.locator("img").count() == 0


def test_a_table_of_categories_gets_the_deviances_and_the_graph(page, tmp_path):
    frame = pd.DataFrame(generate("mixed", 2_000).columns)[["service", "protocol"]]
    report(page, tmp_path, frame.assign(zone=np.random.default_rng(0).choice(list("abc"), len(frame))))
    assert figures(page) == {"scores", "graph"}


def test_a_novelty_run_gets_the_curves_over_nu(page, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=list("abc")).assign(kind="normal")
    frame[:200].to_csv(tmp_path / "reference.csv", index=False)
    frame.loc[280:, ["a", "kind"]] = 6, "novel"
    report(
        page, tmp_path, frame[200:], "--method", "ocsvm", "--reference", tmp_path / "reference.csv", "--label", "kind"
    )
    assert "curves" in figures(page)
    expect(page.locator("#summary")).to_contain_text("100% of the novel ones rejected")


def test_the_whole_household_fits_in_ten_megabytes(page, tmp_path, data_dir):
    report(page, tmp_path, data_dir / "household/household_power_consumption.txt.gz")
    assert "timeline" in figures(page)
    assert (tmp_path / "report.html").stat().st_size < 10e6
