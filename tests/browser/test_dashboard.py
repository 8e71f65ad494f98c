import re
import subprocess
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.samples import noise, opened, records, spiked
from tests.servers import Server, wait_for

pytestmark = pytest.mark.xdist_group("browser")
MARKUP = "<img src=x onerror=alert(1)>"


def visit(page, server, **place):
    page.goto(f"{server.url}/#{urlencode(place)}")
    expect(page.locator("#connection")).to_have_text("Live")


def drawn(page, trace):
    """The y values of the timeline's traces of that name."""
    find = "name => (document.querySelector('.js-plotly-plot')?.data ?? []).filter(t => t.name === name)"
    return [y for each in page.evaluate(find, trace) for y in each["y"] if y is not None]


def test_the_empty_page_has_a_curl_line_that_works_and_alerts_survive_a_restart(page, tmp_path):
    with Server(tmp_path) as server:
        visit(page, server)
        subprocess.run(page.locator("#first-post").inner_text(), shell=True, check=True, capture_output=True)
        expect(page.get_by_role("link", name="demo", exact=True)).to_be_visible()

        server.client.post("web", records(noise(1_000)))
        page.context.set_offline(True)
        server.kill()
        expect(page.locator("#connection")).to_have_text("Reconnecting…")
        server.start()
        server.client.post("web", records([99.0]))
        page.context.set_offline(False)
        expect(page.locator("#notices")).to_contain_text("cpu is 99")
        page.goto("about:blank")
    page.problems[:] = [each for each in page.problems if not re.search(r"net::ERR_|WebSocket connection", each)]


def test_a_posted_spike_appears_without_a_reload_and_feedback_reaches_the_model(page, server, stream):
    server.client.post(stream, records(noise(1_000)))
    visit(page, server, stream=stream)
    expect(page.locator("#caption")).to_contain_text("1,000 records")
    assert drawn(page, "band")
    assert not drawn(page, "outliers")

    server.client.post(stream, records([90.0]))
    expect(page.locator("#caption")).to_contain_text("1,001 records")
    page.locator("#incident-list .incident").click()
    expect(page.locator("#incident h2")).to_contain_text("cpu is 90, expected")
    assert drawn(page, "outliers") == [90]

    page.get_by_role("button", name="Rare, but normal").click()
    expect(page.locator("#incident")).to_contain_text("Marked: rare, but normal")
    assert not opened(server.client.post(stream, records([*noise(200, 1), 90.0]))["alerts"])


def test_an_address_leads_to_the_same_view_and_zooming_keeps_the_spike(page, server, stream):
    [alert] = opened(server.client.post(stream, records(spiked(40_000, [12_345]), timed=True))["alerts"])
    visit(page, server, incident=alert["incident"])
    expect(page.locator("#incident h2")).to_have_text(alert["message"])
    page.get_by_role("link", name="All", exact=True).click()
    expect(page.locator("#caption")).to_contain_text("40,000 records")
    assert max(drawn(page, "values")) == alert["fields"][0]["value"]

    page.locator(".timeline").press("+")
    expect(page.locator("#caption")).to_contain_text(re.compile(r"^20,0\d\d records"))
    caption = page.locator("#caption").inner_text()
    page.reload()
    expect(page.locator("#caption")).to_have_text(caption)


def test_a_backtest_changes_nothing_until_it_is_applied(page, server, stream):
    values = spiked(3_000, [1_000], 7.5)
    values[2_000] += 200
    server.client.post(stream, records(values))
    visit(page, server, stream=stream)
    expect(page.locator("#incident-list .incident")).to_have_count(2)
    page.get_by_label("Sensitivity").fill("-3")
    page.get_by_role("button", name="Run the backtest").click()
    expect(page.locator("#trial")).to_contain_text("1 incident in place of 2: 0 new and 1 gone")
    assert server.client.status(stream)["settings"]["sensitivity"] == 1

    page.get_by_role("button", name="Apply these settings").click()
    expect(page.locator("#notices")).to_contain_text("apply from now on")
    assert server.client.status(stream)["settings"]["sensitivity"] == 0.001


def test_applying_a_rebuild_asks_before_it_loses_what_expired_records_taught(page, tmp_path):
    with Server(tmp_path, checkpoint_interval="1ms") as server:
        server.client.configure("s", {"retention": "1s"})
        server.client.post("s", records(noise(300)))
        wait_for(lambda: server.client.status("s")["kept_from"] == 300)
        visit(page, server, stream="s")
        page.get_by_label("robust_z").check()
        page.get_by_role("button", name="Run the backtest").click()
        page.get_by_role("button", name="Apply these settings").click()
        expect(page.locator("#trial")).to_contain_text("so will a frozen model")
        assert server.client.status("s")["generation"] == 1
        page.get_by_role("button", name="Apply them anyway").click()
        expect(page.locator("#notices")).to_contain_text("apply from now on")
        assert server.client.status("s")["generation"] == 2
        assert "409" in page.problems.pop()


def test_a_dropped_file_becomes_a_stream_and_an_ambiguous_one_gets_a_question(page, server, stream):
    lines = [f"01/02/2026 {row // 60:02}:{row % 60:02};{value:.2f}" for row, value in enumerate(spiked(1_400))]
    visit(page, server)
    transfer = page.evaluate_handle(
        "([name, text]) => { const it = new DataTransfer(); it.items.add(new File([text], name)); return it; }",
        [f"{stream}.csv", "\n".join(["time;load", *lines])],
    )
    page.locator("body").dispatch_event("drop", {"dataTransfer": transfer})
    page.get_by_label("date_order").select_option("mdy")
    page.get_by_role("button", name="Read it").click()
    expect(page.locator(".title h1")).to_have_text(stream)
    expect(page.locator("#incident-list .incident")).to_contain_text("2026-01-02 16:40")
    page.problems[:] = [each for each in page.problems if "422" not in each]


def test_names_that_hold_html_stay_text(page, server):
    name, field, key = (f"{part}{MARKUP}" for part in "sfk")
    server.client.configure(name, {"key_field": "host"})
    rows = records(spiked(), field, host=key, note=MARKUP) + records(noise(100), field, host="other")
    [alert] = opened(server.client.post(name, rows)["alerts"])
    for place, shown in (({}, key), ({"view": "incidents"}, field), ({"incident": alert["incident"]}, f"{field}auto")):
        visit(page, server, **place)
        expect(page.locator("main")).to_contain_text(shown)
        expect(page.locator("main")).to_contain_text(name)
        assert page.locator("main img").count() == 0
    page.get_by_label("Key", exact=True).fill("other")
    page.keyboard.press("Enter")
    expect(page.locator("#caption")).to_contain_text("100 records")


def test_a_token_is_asked_for_and_a_reader_gets_no_verdicts(page, tmp_path):
    with Server(tmp_path, token="for-admins", read_token="for-readers") as server:
        [alert] = opened(server.client.post("web", records(spiked()))["alerts"])
        page.goto(f"{server.url}/#incident={alert['incident']}")
        for token, verdicts in (("for-readers", 0), ("for-admins", 3)):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator("#incident h2")).to_have_text(alert["message"])
            expect(page.locator("#connection")).to_have_text("Live")
            assert page.locator(".verdict").count() == verdicts
            expect(page.locator("#caption")).to_contain_text("records")
            page.get_by_role("button", name="Sign out").click()
            expect(page.locator("h1")).to_have_text("Sign in")
    page.problems[:] = [each for each in page.problems if "401" not in each]  # requests that a sign-out overtook


def test_it_fits_a_phone_and_has_a_dark_theme(page, server, stream):
    [alert] = opened(server.client.post(stream, records(spiked(), timed=True))["alerts"])
    page.set_viewport_size({"width": 360, "height": 740})
    for place, ready in (({}, ".cards .card"), ({"incident": alert["incident"]}, ".js-plotly-plot")):
        visit(page, server, **place)
        expect(page.locator(ready).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("button", name="light and dark").press("Enter")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
