import shutil
from contextlib import ExitStack

import pytest

from tests.console.client import ConsoleClient

_DISABLED_FEATURES = ("gpu", "quic", "background-networking", "component-update", "sync")


# Playwright keeps an event loop running, which must stop before another module's async tests start.
@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in _DISABLED_FEATURES)]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def open_tab(browser):
    """`open_tab(server, key)` signs in. The test fails on a console error, or a request to another host."""
    browser_errors = []
    with browser.new_context(viewport={"width": 1360, "height": 820}) as context:

        def open_signed_in_tab(server, key):
            tab = context.new_page()
            tab.on(
                "console",
                lambda message: message.type in ("error", "warning") and browser_errors.append(message.text),
            )
            tab.on("pageerror", lambda error: browser_errors.append(error))
            tab.on(
                "request",
                lambda request: (
                    request.url.startswith(f"{server.url}/") or browser_errors.append(request.url)
                ),
            )
            tab.on(
                "dialog",
                lambda dialog: dialog.accept() if dialog.type == "confirm" else browser_errors.append(dialog),
            )
            tab.goto(server.url)
            tab.wait_for_selector("#key:focus")  # autofocus may fire after load, dropping keystrokes
            tab.keyboard.type(key)
            with tab.expect_navigation():
                tab.keyboard.press("Enter")
            return tab

        yield open_signed_in_tab
    assert browser_errors == []


@pytest.fixture
def open_console():
    """`open_console(server, key)` returns a `ConsoleClient`, signed in if `key` is given."""
    with ExitStack() as stack:

        def create_client(server, key=None):
            client = stack.enter_context(ConsoleClient(server))
            if key:
                client.sign_in(key)
            return client

        yield create_client


@pytest.fixture(scope="package")
def console_deployment(create_deployment):
    """A trained installation that these tests share. Tests must not change its live model or policy."""
    with create_deployment("sqlite") as deployment:
        deployment.server = deployment.start_server("--no-worker")
        policy = "[cutoff]\nscore = 534\n[review]\nbelow = 10\n"
        deployment.server.get_client().put(
            "/admin/products/consumer/policy", content=policy
        ).raise_for_status()
        yield deployment


@pytest.fixture(scope="package")
def application_by_decision(console_deployment, applicants):
    """One application for each of approve, refer and reject."""
    responses = console_deployment.server.score_batch(
        [{"application": application, "test": True} for application in applicants[:100]]
    )
    pairs = zip(responses, applicants, strict=False)
    return {response["decision"]: application for response, application in pairs if not response["warnings"]}
