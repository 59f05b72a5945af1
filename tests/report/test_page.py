import pytest

import agenttrace
from agenttrace.store.facts import ToolCall
from support.browser import chromium
from support.stores import hashed_request, store_of

MARKUP = "<img src=x onerror=a()>"
NAMES = (MARKUP, "$\\frac{$", "_hidden", "\x1b[2J\x00]]>", "工具" * 99, '" id="x')


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def awkward_page(tmp_path_factory):
    facts = []
    for n, name in enumerate(NAMES):
        names = dict.fromkeys(("model", "agent", "tenant"), name)
        facts.append(hashed_request(n, "ab", session_id=MARKUP, **names))
        facts.append(
            ToolCall(request_id=f"r{n}", call_id="c", tool=name, command=name, elapsed_s=9 - n)
        )
    path = tmp_path_factory.mktemp("report") / "page.html"
    return agenttrace.write_report(path, agenttrace.analyze(store_of(facts)), title=MARKUP)


def assert_sound(browser, page):
    for width in (1280, 390):
        browser.open(page, width)
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
        assert (browser.requested, browser.console) == ([page.as_uri()], [])
    ids = browser.evaluate("[...document.querySelectorAll('[id]')].map(node => node.id)")
    assert len(ids) == len(set(ids))


def test_the_browser_would_notice_a_fault(browser, tmp_path):
    page = tmp_path / "faulty.html"
    page.write_text("<img src=missing.png><script>undefined_name</script>")
    browser.open(page, 390)
    assert len(browser.requested) == 2
    assert browser.console


def test_log_text_is_escaped(awkward_page):
    page = awkward_page.read_text()
    assert "<img" not in page
    assert "of the time in tools is in &lt;img src=x" in page


def test_log_text_stays_text_in_a_browser(browser, awkward_page):
    assert_sound(browser, awkward_page)
    assert browser.evaluate("document.title") == MARKUP
    drawn = browser.evaluate("[...document.querySelectorAll('svg text')].map(t => t.textContent)")
    assert {MARKUP, "$\\frac{$", "_hidden"} <= {text.strip() for text in drawn}


def test_a_page_of_several_results(browser, synthetic_store, tmp_path):
    results = (
        agenttrace.analyze(synthetic_store),
        agenttrace.replay(synthetic_store, policy="lru,fifo,belady", concurrency=8),
    )
    assert_sound(browser, agenttrace.write_report(tmp_path / "page.html", *results))
    findings = browser.evaluate("document.querySelector('.findings').innerText")
    assert findings.startswith("Synthetic")
    assert "LRU" in findings
    assert browser.evaluate("document.querySelectorAll('svg').length") > 15


def test_the_largest_cause_leads_to_a_picture_of_its_session(browser, tmp_path):
    facts = [
        hashed_request(f"{name}{time_s}", prompt, time_s=time_s, session_id=name)
        for name, prompt in (("short", "ab"), ("long", "cdefg"))
        for time_s in (0, 999)
    ]
    analysis = agenttrace.analyze(store_of(facts), only="cache_breaks,miss_sessions")
    browser.open(analysis.save(tmp_path / "page.html"), 1280)
    follow = "document.querySelector(document.querySelector('{}').hash)".format
    assert browser.evaluate(follow(".findings a") + ".innerText").startswith("The sessions behind")
    picture = browser.evaluate(follow("td a") + ".textContent")
    assert "Session long" in picture
    assert "miss: expiry" in picture


def test_the_page_of_wekas_traces(browser, real_store, tmp_path):
    page = agenttrace.analyze(real_store("weka/test")).save(tmp_path / "page.html")
    assert page.stat().st_size < 6_000_000
    assert_sound(browser, page)
    assert "Shell command latency: the logs do not have" in browser.evaluate(
        "document.body.innerText"
    )


def test_findings_leave_out_a_load_too_light_for_eviction_to_matter(synthetic_store, tmp_path):
    grids = "".join(
        f'[[replay]]\npolicy = "lru,fifo"\ncapacity = "{size}"\nconcurrency = 8\n'
        for size in ("1G", "300k")
    )
    (path := tmp_path / "p.toml").write_text(f'[analyze]\nonly = "overview"\n{grids}')
    page = agenttrace.run(path, logs=synthetic_store.path, out=tmp_path / "out").report.read_text()
    findings, _, sections = page.partition("</ul>")
    assert "with caches of 300k tokens" in findings
    assert "separates LRU from Belady" not in findings
    assert "Eviction does not matter at this load" in sections
