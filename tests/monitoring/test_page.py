"""The page, in headless Chromium. Any error in its console, and any request to another address, fails a test."""

import contextlib
import math
import os
import re
import shutil
import socket
import ssl
import time

import pytest
import trustme

import oarlock
from oarlock_proto.v1 import training_pb2 as pb
from tests.monitoring.service import add_job, fetch, idle_service, record_step
from tests.services.test_serve import refusal_to_start
from tests.support import jobs
from tests.support.custom_operators import passing_through
from tests.support.ray_cluster import TOKEN, served

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)
pytestmark = pytest.mark.dashboard
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "Install Chromium, or name its program in CHROMIUM."
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@contextlib.contextmanager
def opened(browser, url, token=TOKEN, **options):
    complaints, requests = [], []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: "Failed to load" in message.text or complaints.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        sign_in(page, token)
        yield page
        assert page.locator("main img, dialog img, dialog b").count() == 0
    assert complaints == []
    assert [each for each in requests if not each.startswith(url) or TOKEN in each] == []


def sign_in(page, token):
    page.get_by_label("The server's token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def test_real_jobs_are_followed_over_tls(browser, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    flags = ("--workers=2", "--device=cpu", f"--tls-cert={tmp_path}/server.pem", f"--tls-key={tmp_path}/server.pem")

    def explode(*_):
        print(MARKUP, flush=True)
        raise RuntimeError(f"no good {MARKUP}")

    with (
        served(tmp_path / "state", *flags) as (process, address),
        oarlock.connect(address, TOKEN, tls=tmp_path / "ca.pem") as client,
    ):
        url, port = re.search(r"dashboard is at (https://127.0.0.1:(\d+)/)", process.said()).groups()
        settings = {"train": jobs.rows(), "batch_size": 8, "metrics": ["ce"]}
        client.submit(jobs.classifier(passing_through(explode)), **settings, workers=1, name="broken")
        slow = jobs.classifier(passing_through(lambda *_: time.sleep(0.02)))
        endless = client.submit(slow, **settings, workers=1, epochs=10**6, name="endless")
        client.submit(jobs.classifier(), **settings, workers=2, name="large")
        with opened(browser, url, ignore_https_errors=True) as page:
            expect(page.locator("#workers")).to_contain_text(re.compile("1 of 2 CPU workers busy.*endless.*rows/s"))
            expect(page.locator("#queue")).to_contain_text(re.compile("large.*Needs 2 workers, and 1 is"))
            curve = page.locator("figure", has_text="cross-entropy").locator("path")
            expect(curve).not_to_have_attribute("d", curve.get_attribute("d"))
            expect(page.locator(".pieces .custom_operators")).to_have_text(re.compile(r"[5-9]\d%|100%"))
            trusting = ssl.create_default_context(cafile=tmp_path / "ca.pem")
            assert 'oarlock_jobs{state="running"} 1.0' in fetch(int(port), "/metrics", tls=trusting).text
            assert list((tmp_path / "state/jobs" / endless.id).glob("outputs/tensorboard-endless/*tfevents*"))

            page.locator("#jobs").get_by_role("link", name="broken").click()
            expect(page.locator("#traceback")).to_contain_text(f"RuntimeError: no good {MARKUP}")
            expect(page.locator("#log")).to_contain_text(MARKUP)
            page.keyboard.press("Escape")

            endless.cancel()
            expect(page.locator("#legend")).to_contain_text("large")
            expect(curve).to_have_count(2)
            endless.delete()
            expect(curve).to_have_count(1)
            assert not list((tmp_path / "state").rglob(f"*{endless.id}*"))
        assert TOKEN not in process.said()


def test_serve_refuses_a_taken_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ("--listen=127.0.0.1:0", f"--dashboard=127.0.0.1:{taken.getsockname()[1]}")
        assert "The dashboard cannot listen" in refusal_to_start("--state", tmp_path, *flags)


def test_signing_in_and_out_and_losing_the_server(browser, tmp_path):
    with contextlib.ExitStack() as running:
        service = running.enter_context(idle_service(tmp_path))
        with opened(browser, service.url, "wrong") as page:
            expect(page.locator("#refusal")).to_contain_text("refused")
            sign_in(page, TOKEN)
            expect(page.locator("#jobs")).to_contain_text("No jobs yet")
            page.get_by_role("button", name="Sign out").click()
            expect(page.locator("main")).to_be_hidden()
            sign_in(page, TOKEN)
            page.reload()
            expect(page.locator("main")).to_be_visible()
            running.close()
            expect(page.locator("#trouble")).to_contain_text("No answer from the server")


def test_odd_names_and_values_stay_text_and_fit_a_phone(browser, service):
    job = add_job(service.store, MARKUP + "w" * 150)
    service.dispatcher.enqueue(job)
    for step, loss in enumerate((1, math.nan, 1e300, -math.inf, 0, -2), 1):
        record_step(service.store, job, step, loss, metric=MARKUP * 5)
    with opened(browser, service.url, viewport={"width": 360, "height": 700}) as page:
        for part in ("#queue", "#legend", "#charts", "#steps", "#jobs"):
            expect(page.locator(part)).to_contain_text(MARKUP)
        page.get_by_label("Log scale").check()
        page.locator("figure").first.hover()
        expect(page.locator("#tip")).to_contain_text(MARKUP)
        assert page.locator("html").evaluate("root => root.scrollWidth") <= 360

        page.goto(f"{service.url}#{job}")
        for line in ("first\n", "\x1b[31msecond\n"):
            service.store.append_log(job, 0, line)
            expect(page.locator("#log")).to_contain_text(line[-6:])
        assert page.locator("#log").text_content() == "first\nsecond\n"


def test_a_thousand_jobs_and_a_long_run_make_a_small_page(browser, service):
    oldest = add_job(service.store, "the long run", pb.JOB_STATE_SUCCEEDED)
    for step in range(1, 10_001):
        record_step(service.store, oldest, step, 1 / step)
    for number in range(999):
        add_job(service.store, f"sweep-{number}", pb.JOB_STATE_CANCELLED)
    with opened(browser, service.url) as page:
        expect(page.locator("#counts")).to_contain_text("999 cancelled")
        page.get_by_role("button", name="Older").click()
        expect(page.locator("tbody a").first).to_have_text("sweep-973")
        page.get_by_label("Search jobs").fill("long")
        page.get_by_role("checkbox", name="Chart the long run").click()
        expect(page.locator("#legend")).to_have_text("the long run×")  # noqa: RUF001
        loss = page.locator("figure", has_text="loss")
        expect(loss).to_contain_text("10K")
        assert 200 <= loss.locator("path").get_attribute("d").count("L") < 400
        assert page.locator("*").count() < 1000
