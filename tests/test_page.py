"""The page, in headless Chromium."""

# ruff: noqa: F811

import re
import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from memrouter.wire import Wire, load_object
from tests.conftest import missing
from tests.support.api import ACME, KEYS, live  # noqa: F401
from tests.support.chat import ROOT, change, turn

pytestmark = pytest.mark.kafka

DEMO = ROOT / "consumer" / "memrouter_consumer" / "demo" / "chat.jsonl"
OFFLINE = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
MARKUP = '<img src="missing.png" onerror="document.title=1"><b>bold</b> &amp; </li>'


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        missing("the page's tests need chromium on PATH")
    # The limit only keeps a broken test from hanging.
    expect.set_options(timeout=120_000)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=OFFLINE)) as browser,
    ):
        yield browser


def is_fault(line):
    # The browser logs each refusal of a key as an error.
    return line.type == "error" and not re.search("status of 40[13]", line.text)


@contextmanager
def opened(browser, api):
    """The page must raise nothing, break no policy and load from nowhere else."""
    faults, own = [], str(api.base_url)
    with closing(browser.new_page(viewport={"width": 1180, "height": 824})) as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda line: is_fault(line) and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(own)
        yield page
    assert not faults


def ask(page, text):
    page.get_by_label("Question", exact=True).fill(text)
    page.get_by_role("button", name="Ask").click()


def show(page, **fields):
    for name, value in fields.items():
        page.locator(f"#{name}").fill(value)
    page.get_by_role("button", name="Show", exact=True).click()


def test_it_shows_the_demo_chat_and_marks_the_source_of_an_answer(live, browser, tmp_path):
    with live.api() as api, opened(browser, api) as page:
        expect(page.locator("#empty")).to_contain_text("No memories yet")
        live.send(*(Wire().event(load_object(line)) for line in DEMO.read_bytes().splitlines()))
        expect(page.locator("#seen")).to_have_text("of 26 turns")
        expect(page.locator("#lag-turns")).to_have_text("0")
        kept = list(live.memory.export())[::-1]
        expect(page.locator("#share")).to_have_text(f"{len(kept) / 26:.0%}")
        expect(page.locator("#timeline .text")).to_have_text([memory.text for memory in kept])
        expect(page.locator(".day")).to_have_text(["21 July 2024", "9 June 2024", "8 May 2024"])

        ask(page, "Where is Ben going on holiday?")
        expect(page.locator("#answer")).to_have_text("Lisbon")
        expect(page.locator("#sources mark")).to_have_text("Lisbon")
        expect(page.locator("#sources .context")).to_contain_text("going on holiday")
        expect(page.locator("#timeline .cited .text")).to_have_text("Lisbon")
        # The source of docs/page.png.
        page.screenshot(path=tmp_path / "page.png")

        page.locator("#types [data-type=fact]").click()
        facts = [memory.text for memory in kept if memory.content_type == "fact"]
        assert 0 < len(facts) < len(kept)
        expect(page.locator("#timeline .text")).to_have_text(facts)
        ask(page, "Which marathon is Ben running?")
        expect(page.locator("#answer")).to_have_text("Memory does not hold that.")
        expect(page.locator(".cited")).to_have_count(0)


def test_markup_in_chat_stays_text(live, browser):
    where = {"tenant": "<i>t</i>&x=#", "conversation_id": MARKUP}
    own = where | {"remember": "always"}
    shared = [{"kind": "<u>photo</u>", "description": MARKUP}]
    said = f"My cat is called Miso. {MARKUP}"
    live.memory.apply([turn(1, MARKUP, MARKUP, attachments=shared, **own), turn(2, said, **own)])
    with live.api() as api, opened(browser, api) as page:
        show(page, tenant=own["tenant"])
        texts = [said, f"{MARKUP} [<u>photo</u>: {MARKUP}]"]
        expect(page.locator("#timeline .text")).to_have_text(texts)
        expect(page.locator("#timeline .meta bdi")).to_have_text(["Ana", MARKUP])
        expect(page.locator("#conversation")).to_have_value(MARKUP)
        ask(page, "What is Ana's cat called?")
        expect(page.locator("#sources mark")).to_contain_text("Miso")
        expect(page.locator("#sources .text")).to_have_text(said)
        expect(page.locator("#sources .context")).to_contain_text(MARKUP)
        assert page.locator("main :is(img, b, u, i)").count() == 0
        assert page.title() == "MemRouter"

        live.memory.apply([change("edit", 2, text="<b>Edited</b>", **where)])
        expect(page.locator("#timeline .text").first).to_have_text("<b>Edited</b>")


def test_it_asks_for_a_key_and_pages_through_a_long_conversation(live, browser):
    live.memory.apply(turn(n, f"Hat {n}", tenant="acme", remember="always") for n in range(103))
    with live.api(api_keys=KEYS) as api, opened(browser, api) as page:
        expect(page.get_by_role("alert")).to_have_text("Enter an API key.")
        show(page, key=ACME)
        expect(page.locator("#timeline .text")).to_have_count(100)
        expect(page.get_by_role("alert")).to_be_hidden()
        page.get_by_role("button", name="Show older").click()
        expect(page.locator("#timeline .text")).to_have_text([f"Hat {n}" for n in range(103)][::-1])
        expect(page.locator("#older")).to_be_hidden()

        show(page, tenant="globex")
        expect(page.get_by_role("alert")).to_have_text("this key is not for that tenant")
        expect(page.locator("#timeline .text")).to_have_count(0)
