"""The page, in headless Chromium. Any error in its console, and any request to another address, fails a test."""

import contextlib
import math
import os
import re
import shutil
import socket
import ssl
import time
import zipfile

import pytest
import trustme

import oarlock
from oarlock_proto.v1 import training_pb2 as pb
from tests.monitoring.service import add_files, add_job, add_sweep, fetch, idle_service, model, record_step, script
from tests.services.test_serve import refusal_to_start
from tests.support import jobs
from tests.support.custom_operators import passing_through
from tests.support.ray_cluster import TOKEN, served

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)
pytestmark = pytest.mark.dashboard
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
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
    assert [each for each in requests if not each.startswith(url[: url.rindex("/") + 1]) or TOKEN in each] == []


def sign_in(page, token):
    page.get_by_label("Your token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def press(page, *names):
    for name in names:
        page.get_by_role("button", name=name, exact=True).click()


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

            page.locator("#jobs").get_by_role("link", name="endless").click()
            press(page, "Cancel job", "Yes, cancel it")
            expect(page.locator("#state")).to_contain_text("cancelled")
            with page.expect_download() as download:
                press(page, "Download all")
            assert f"{endless.id}/checkpoint-symbol.json" in zipfile.ZipFile(download.value.path()).namelist()
            press(page, "Close")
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


def test_a_shared_link_outlasts_signing_in_and_out_and_says_when_the_server_is_lost(browser, tmp_path):
    with contextlib.ExitStack() as running:
        service = running.enter_context(idle_service(tmp_path))
        job = add_job(service.store, "shared", pb.JOB_STATE_RUNNING)
        with opened(browser, f"{service.url}?compare={job[:4]}#{job[:4].upper()}", "wrong", **PHONE) as page:
            expect(page.locator("#refusal")).to_contain_text("refused")
            sign_in(page, TOKEN)
            expect(page.locator("#job-name")).to_have_text("shared")
            expect(page).to_have_url(f"{service.url}?compare={job}#{job}")
            press(page, "Close", "Sign out")
            expect(page.locator("main")).to_be_hidden()
            sign_in(page, TOKEN)
            page.locator("#jobs").get_by_role("link").tap()
            page.reload()
            expect(page.locator("#state")).to_have_text("running")
            running.close()
            # Nothing covers it, or this would fail.
            page.get_by_text("No answer from the server").tap()
            press(page, "Close")
            page.get_by_text("No answer from the server").tap()


def test_an_owner_cancels_resumes_and_downloads_and_others_only_download(browser, service):
    ada, bob = (service.users.add(pb.User(name=name)) for name in ("ada", "bob"))
    job = add_job(service.store, "mine", script=script("--title", MARKUP), owner="ada", env={"API_KEY": "open sesame"})
    add_files(service.store, job, {"report.html": MARKUP.encode()})
    with opened(browser, f"{service.url}#{job}", bob) as page:
        expect(page.locator("#job")).to_contain_text(re.compile(f"Ownerada.*{re.escape(MARKUP)}.*variablesAPI_KEY"))
        expect(page.locator("#caller")).to_have_text("bob")
        with page.expect_download() as download:
            press(page, "Download report.html")
        assert (download.value.suggested_filename, download.value.path().read_text()) == ("report.html", MARKUP)
        expect(page.locator("#actions").get_by_role("button")).to_have_count(0)
    with opened(browser, f"{service.url}#{job}", ada) as page:
        press(page, "Cancel job", "No", "Cancel job", "Yes, cancel it", "Resume job")
        page.get_by_label("Arguments").fill("--lr '0.5")
        press(page, "Resume")
        expect(page.locator("dialog #notice")).to_contain_text("No closing quotation")
        page.get_by_label("Arguments").fill("--lr 0.5")
        page.keyboard.press("Enter")
        expect(page.locator("#command")).to_have_text("train.py --lr 0.5")
        expect(page.locator("#state")).to_contain_text("queued")
        expect(page.locator("#state")).to_be_focused()


def test_a_log_is_followed_as_its_room_shrinks_until_it_is_scrolled_up(browser, service):
    service.store.append_log(job := add_job(service.store), 0, "early\n" * 200)
    with opened(browser, f"{service.url}#{job}", viewport={"width": 1000, "height": 1000}) as page:
        (log := page.locator("#log")).get_by_text("early").wait_for()
        add_files(service.store, job, dict.fromkeys("abcd", b""))
        expect(page.locator("#files")).to_be_visible()
        service.store.append_log(job, 0, "late\n")
        expect(log.get_by_text("late")).to_be_in_viewport()
        log.press("Home")
        expect(log).to_have_js_property("scrollTop", 0)
        service.store.append_log(job, 0, "last\n")
        log.get_by_text("last").wait_for()
        expect(log).to_have_js_property("scrollTop", 0)


def test_a_comparison_is_in_the_address_and_says_what_differs(browser, service):
    ids = [add_job(service.store, f"run {n}", script=script("--seed=1", "--lr", f"0.{n}")) for n in range(9)]
    trained = [add_job(service.store, name, model=model(name, learning_rate=0.1)) for name in ("sgd", "adam")]
    with opened(browser, service.url) as page:
        for number in range(9):
            page.get_by_role("checkbox", name=f"Chart run {number}").click()
        expect(page.locator("#notice")).to_contain_text("The charts hold 8 jobs")
        expect(page).to_have_url(f"{service.url}?compare={','.join(ids[:8])}")
        page.reload()
        expect(page.locator("#differing th")).to_have_text(["Job", "--lr"])
        expect(page.locator("#differing .value p")).to_have_text([f"0.{n}" for n in range(8)])
        page.goto(f"{service.url}?compare={trained[0]},gone,{trained[1]}")
        expect(page.locator("#notice")).to_contain_text("no job 'gone'")
        expect(page.locator("#differing th")).to_have_text(["Job", "optimizer"])


def test_focus_stays_with_its_job(browser, service):
    for name in ("old", "focused"):
        service.dispatcher.enqueue(add_job(service.store, name))
    with opened(browser, service.url) as page:
        for part, role, name in (("#jobs", "checkbox", "Chart focused"), ("#queue", "link", "focused")):
            (target := page.locator(part).get_by_role(role, name=name)).focus()
            service.dispatcher.enqueue(add_job(service.store, f"ahead in {part}", priority=1))
            expect(page.locator(part)).to_contain_text(f"ahead in {part}")
            expect(target).to_be_focused()
        page.get_by_label("Search jobs").fill("o")
        (target := page.locator("#jobs").get_by_role("link", name="old")).focus()
        expect(page.locator("#jobs a")).to_have_text(["old", "ahead in #jobs", "focused"])
        expect(target).to_be_focused()


def test_a_scripts_few_figures_are_read_by_touch_and_by_keyboard(browser, service):
    job = add_job(service.store, "bare", pb.JOB_STATE_RUNNING, script=script(), running_seconds=125)
    for step in (1, 2, 3):
        service.store.record(
            job, pb.Event(progress=pb.Progress(step=step, metrics=[pb.Metric(name="loss", value=step / 8)]))
        )
    service.store.record(job, pb.Event(state=pb.StateChange(state=pb.JOB_STATE_FAILED)), started_at={"seconds": 1})
    with opened(browser, service.url, **PHONE) as page:
        loss, tip = page.locator("figure", has_text="loss"), page.locator("#tip")
        loss.tap(position={"x": 60, "y": 80})
        expect(tip).to_contain_text("0.125step 1")
        for key, reading in (("ArrowRight", "0.25step 2"), ("End", "0.375step 3"), ("ArrowLeft", "0.25step 2")):
            loss.press(key)
            expect(tip).to_contain_text(reading)
        page.locator("h1").tap()
        expect(tip).to_be_hidden()
        expect(page.locator("#jobs")).to_contain_text(re.compile("failedstep 3.*2 min"))
        page.locator("#jobs").get_by_role("link").tap()
        expect(page.locator("#job")).to_contain_text("Step3Latesttrain loss 0.375Ran for2 min")


def test_a_sweeps_trials_are_ranked_and_compared(browser, service):
    trials = [(rate, pb.TRIAL_STATE_SUCCEEDED, loss) for rate, loss in (("0.1", 3), (MARKUP, 1), ("0.9", 2))]
    sweep = add_sweep(service.store, "rates", trials)
    with opened(browser, service.url) as page:
        page.locator("#sweeps").get_by_role("link", name="rates").click()
        expect(page.locator("#trials tbody tr")).to_contain_text([f"trial 21 best{MARKUP}", "trial 3", "trial 1"])
        page.get_by_role("link", name="trial 3").click()
        expect(page.locator("#command")).to_have_text("train.py --lr 0.9")
        expect(page.locator("#job-name")).to_have_text("rates 3")
        page.get_by_role("link", name=sweep.id).click()
        press(page, "Compare the first 3")
        expect(page.locator("#differing a")).to_have_text(["rates 2", "rates 3", "rates 1"])
        expect(page).to_have_url(re.compile(r"compare=[\w,]+$"))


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
        assert page.locator(".name").evaluate_all("all => all.every(name => name.scrollWidth <= name.clientWidth + 1)")
        assert page.locator("html").evaluate("root => root.scrollWidth") <= 360

        page.goto(f"{service.url}#{job}")
        written = "\x1b[?25l 10%\r 90%\r\x1b[K\x1b[1;31mdone\x1b(B\x1b[m\r\n\x1b]8;;file:a\x07ab\bc\x1b]8;;\x1b\\\n"
        for text, end in (("first\n", "first"), (written, "done")):
            service.store.append_log(job, 0, text)
            expect(page.locator("#log")).to_contain_text(end)
        assert page.locator("#log").text_content() == "first\ndone\nac\n"
        failure = pb.Failure(message=written, traceback=written)
        service.store.record(job, pb.Event(state=pb.StateChange(state=pb.JOB_STATE_FAILED)), failure=failure)
        assert page.locator(".failure").text_content() == "Failure" + "done\nac\n" * 2


def test_a_thousand_jobs_and_a_long_run_make_a_small_page(browser, service):
    oldest = add_job(service.store, "the long run", pb.JOB_STATE_SUCCEEDED)
    for step in range(1, 10_001):
        record_step(service.store, oldest, step, 1 / step)
    for number in range(999):
        add_job(service.store, f"sweep-{number}", pb.JOB_STATE_CANCELLED)
    with opened(browser, service.url) as page:
        expect(page.locator("#counts")).to_contain_text("999 cancelled")
        page.get_by_role("button", name="Next").click()
        expect(page.locator("tbody a").first).to_have_text("sweep-973")
        page.get_by_label("Search jobs").fill("long")
        page.get_by_role("checkbox", name="Chart the long run").click()
        expect(page.locator("#legend")).to_have_text("the long run×")  # noqa: RUF001
        loss = page.locator("figure", has_text="loss")
        expect(loss).to_contain_text("10K")
        assert 200 <= loss.locator("path").get_attribute("d").count("L") < 400
        assert page.locator("*").count() < 1000
