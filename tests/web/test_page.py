import pytest

from tests.browser import chromium
from tests.live import ENFORCE, eventually, policy_file
from tests.transcripts import FAILED, Own, Say, Shell, append, looping

MARKUP = '<img src=x onerror="window.forged=1"><script>window.forged=1</script>'


@pytest.fixture
def browser(tmp_path):
    with chromium(tmp_path / "profile") as opened:
        yield opened


def text(browser, selector):
    return browser.execute_script(
        "return document.querySelector(arguments[0])?.innerText ?? ''", selector
    )


def shows(browser, selector, wanted):
    eventually(lambda: wanted in text(browser, selector))


def test_it_updates_live_and_its_buttons_work(watch, agent, folder, tmp_path, browser):
    sidecar = watch(folder, "--policy", policy_file(tmp_path, "grace_seconds = 600"), *ENFORCE)
    browser.get(sidecar.link)
    shows(browser, "#runs", "No run has been seen")

    looper, writer = agent(folder / "a.jsonl"), Own(cwd="/srv/depot")
    looper.write(writer(*looping(16)))
    shows(browser, "#standing", "Stops in")
    assert "failed in the same way" in text(browser, "#standing")
    assert "Of 1 run, 1 wandered" in text(browser, "#forensics")
    assert len(browser.find_elements("css selector", "#charts polyline")) == 3
    assert "exit 1" in text(browser, "#timeline")

    browser.find_element("id", "extend").click()
    shows(browser, "#decisions", "20 turns, by the page")
    browser.find_element("id", "spare").click()
    shows(browser, "#standing", "Spared")
    browser.find_element("id", "stop").click()
    browser.switch_to.alert.accept()
    shows(browser, "#standing", "Stopped")
    assert not looper.alive
    assert browser.get_log("browser") == []

    sidecar.stop()
    shows(browser, "#trouble", "out of date")


def test_a_transcript_full_of_html_stays_text(watch, folder, tmp_path, browser):
    sidecar = watch(folder, "--policy", policy_file(tmp_path))
    failing = Shell(f"pytest '{MARKUP}' > '{MARKUP}.txt'", 1, FAILED, say=MARKUP)
    steps = (*[failing] * 12, Say(f"All tests pass, {MARKUP}"))
    append(folder / "<b>a.jsonl", Own(cwd="<img src=x>", model=MARKUP)(*steps))
    browser.get(sidecar.link)
    for part in ("#heading", "#runs", "#standing", "#timeline", "#claims", "#scope"):
        shows(browser, part, "<img src=x")
    assert browser.find_elements("css selector", "img, main script") == []
    assert browser.execute_script("return window.forged") is None
    loaded = browser.execute_script(
        "return performance.getEntriesByType('resource').map(r => r.name)"
    )
    assert all(name.startswith(f"{sidecar.url}/api/") for name in loaded)


def test_an_alerts_link_opens_its_run_once_the_browser_has_the_token(watch, folder, browser):
    sidecar = watch(folder)
    append(folder / "a.jsonl", Own(cwd="first")(*looping(12)))
    append(folder / "b.jsonl", Own(cwd="second")(*looping(2)))
    sidecar.has_read(14)
    link = f"{sidecar.url}/#{sidecar.runs()[1]['run']}"
    browser.get(link)
    shows(browser, "form", "needs the sidecar's token")
    browser.get(sidecar.link)
    shows(browser, "#heading", "first")
    browser.get(link)
    shows(browser, "#heading", "second")
