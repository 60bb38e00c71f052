"""The dashboard's main flows, in Chromium, against a real worker."""

from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from support.programs import find_program
from support.required_programs import require_program
from support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until, wait_until_finished
from support.web import wait_for_dashboard_url

APPS_DIRECTORY = Path(__file__).parent / "apps"
CHROMIUM_OPTIONS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
TIMEOUT_MILLISECONDS = DEFAULT_TIMEOUT_SECONDS * 1000
NARROW_VIEWPORT = {"width": 360, "height": 640}
NAVIGATION_LINKS = ["Overview", "Failures", "Schedules", "Queues", "Batches", "Workers", "Alerts", "Audit", "Jobs"]


@pytest.fixture(scope="module")
def browser():
    require_program("chromium")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=CHROMIUM_OPTIONS)


@pytest.fixture
def shop(sqlite_project):
    return sqlite_project.install_app(APPS_DIRECTORY / "dashboard_jobs.py")


@pytest.fixture
def page(browser, sqlite_project, shop):
    """The overview page, signed in. A script error or a content security policy violation fails the test."""
    worker = sqlite_project.start_worker("--web", 0).wait_until_started()
    errors = []

    def record_console_error(message):
        if message.type == "error":
            errors.append(message.text)

    with browser.new_page() as page:
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.on("console", record_console_error)
        page.on("pageerror", errors.append)
        page.goto(wait_for_dashboard_url(worker))
        yield page
    assert not errors


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def test_failure_group_is_retried_from_dashboard(page, shop, sqlite_project):
    assert "token" not in page.url
    expect(page.get_by_text("Nothing needs attention")).to_be_visible()

    handles = shop.app.enqueue_many(shop.ship.bind(order) for order in range(3))
    page.get_by_role("link", name="3 \N{MULTIPLICATION SIGN} ship").click()  # The link appears without a reload.
    page.get_by_role("link", name=f"#{handles[0].id}").click()
    expect(page.locator("pre").first).to_contain_text("raise ConnectionError")

    sqlite_project.set_flag("carrier_available")
    click_link(page, "Failures")
    click_button(page, "Retry all of these")
    click_button(page, "Yes, retry")
    expect(page.get_by_role("status")).to_have_text("Retried 3 jobs.")
    assert [handle.result(DEFAULT_TIMEOUT_SECONDS) for handle in handles] == ["shipped"] * 3

    click_link(page, "Audit")
    expect(page.get_by_role("row").last).to_contain_text("3 jobs")


def test_schedule_is_managed_from_dashboard(page, shop):
    click_link(page, "Schedules")
    click_link(page, "yearly")

    page.get_by_label("When").fill("0 25 * * *")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("hour")

    page.get_by_label("When").fill("30 9 1 JUN *")
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    page.keyboard.press("Enter")
    expect(page.locator("#preview")).to_contain_text("-06-01 09:30:00 JST")
    assert not shop.app.schedules.get("yearly").overridden

    click_button(page, "Save this")
    expect(page.locator("#override")).to_contain_text("when")

    click_button(page, "Run now")
    expect(page.locator(".recent-runs .succeeded")).to_be_visible()

    click_button(page, "Pause")
    expect(page.locator("h1")).to_contain_text("paused")

    click_button(page, "Reset to the code")
    expect(page.locator("h1")).to_contain_text("active")


def test_jobs_are_managed_from_live_updating_pages(page, shop, sqlite_project):
    sqlite_project.set_flag("carrier_available")
    scheduled_jobs = shop.app.enqueue_many(shop.ship.using(delay=3600).bind(order) for order in range(45))

    # A live update preserves the scroll position, the focus and unsubmitted input.
    click_link(page, "Jobs")
    search_input = page.get_by_label("Search")
    search_input.fill("partial inp")
    page.evaluate("scrollTo(0, 900)")
    visible_row = page.locator(f"#job-{scheduled_jobs[20].id}")
    initial_row_y = visible_row.bounding_box()["y"]
    export_job = shop.export.enqueue()
    expect(page.locator(f"#job-{export_job.id}")).to_contain_text("3 of 10")
    assert visible_row.bounding_box()["y"] == pytest.approx(initial_row_y, abs=1)
    expect(search_input).to_be_focused()
    expect(search_input).to_have_value("partial inp")

    # A running job can be cancelled with the keyboard.
    page.get_by_label(f"Select job {export_job.id}", exact=True).press("Space")
    page.get_by_label("Selected jobs").get_by_role("button", name="Cancel").press("Enter")
    assert wait_until_finished(shop.app, export_job).state == "cancelled"

    # A job in a paused queue runs only after the queue is resumed.
    click_link(page, "Queues")
    click_button(page, "Pause")
    expect(page.get_by_role("status")).to_contain_text("paused")
    page.goto(page.url.replace("queues", f"job?id={scheduled_jobs[0].id}"))
    click_button(page, "Run now")
    expect(page.locator("#why")).to_contain_text('its queue "default" is paused')
    click_link(page, "Overview")
    click_button(page, "Resume")
    assert scheduled_jobs[0].result(DEFAULT_TIMEOUT_SECONDS) == "shipped"

    # The pages, which now have content, do not overflow a narrow viewport.
    page.set_viewport_size(NARROW_VIEWPORT)
    for link_name in NAVIGATION_LINKS:
        click_link(page, link_name)
        page.wait_for_load_state()
        assert page.evaluate("document.documentElement.scrollWidth") <= NARROW_VIEWPORT["width"], link_name

    # Bulk deletion requires confirmation.
    page.get_by_role("link", name="Scheduled").click()
    page.get_by_label("All that match").get_by_role("button", name="Delete").click()
    expect(page.locator("h1")).to_have_text('Delete 44 jobs with state "scheduled"?')
    click_button(page, "Yes, delete")
    wait_until(lambda: shop.app.jobs.counts()["scheduled"] == 0)
