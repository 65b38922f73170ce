"""Console authentication, authorization, session lifetime and CSRF protection."""

import re

import pytest

from app.console.guards import SessionGuard
from app.console.routes import ROUTERS
from app.services.auth.api_keys import create_key, revoke_key, rotate_key
from app.services.auth.permissions import PERMISSIONS_BY_ROLE, ROLES
from tests.console.client import HtmlPage
from tests.support.deployment import wait_until

ROUTES = [route for router in ROUTERS for route in router.routes]
GUARDED_ROUTES = [
    (method, re.sub(r"{.*?}", "999", route.path), route.guard.permission)
    for route in ROUTES
    for method in route.methods
    if isinstance(route.guard, SessionGuard)
]


def is_signed_in(client):
    return client.open_page("/console").path != "/console/sign-in"


def test_only_sign_in_and_static_routes_are_public(console_deployment, open_console):
    public_paths = {route.path for route in ROUTES if not isinstance(route.guard, SessionGuard)}
    assert public_paths == {
        "/",
        "/console/",
        "/console/sign-in",
        "/console/sign-in/oidc",
        "/console/sign-in/oidc/callback",
        "/console/static/{name}",
    }
    anonymous_client = open_console(console_deployment.server)
    for method, path, _ in GUARDED_ROUTES:
        response = anonymous_client.request(method, path)
        assert (
            (response.url.path == "/console/sign-in") if method == "GET" else (response.status_code == 401)
        ), path


@pytest.mark.parametrize("role", ROLES)
def test_forbidden_routes_are_denied_and_not_linked(
    console_deployment, open_console, application_by_decision, role
):
    client = open_console(console_deployment.server, console_deployment.keys[role])
    for method, path, permission in GUARDED_ROUTES:
        if permission not in PERMISSIONS_BY_ROLE[role]:
            response = client.request(method, path, data={"csrf": client.csrf})
            assert response.status_code == 403, path
            assert f"The role '{role}' may not" in HtmlPage(response).text
    for page in client.crawl_pages():
        assert page.response.status_code == 200, page.path
        for form in page.find_all("form"):
            action = re.sub(r"/[0-9a-f-]*\d[0-9a-f-]*", "/999", form.get("action", "").partition("?")[0])
            required_permissions = {permission for _, path, permission in GUARDED_ROUTES if path == action}
            assert required_permissions & PERMISSIONS_BY_ROLE[role], (page.path, action)


def test_deployment_and_key_routes_require_admin():
    for _, path, permission in GUARDED_ROUTES:
        if re.search(r"/(keys|people|promote|restore|default)", path):
            assert [role for role in ROLES if permission in PERMISSIONS_BY_ROLE[role]] == ["admin"], path
    assert ("POST", "/console/policy") in {
        (method, path)
        for method, path, permission in GUARDED_ROUTES
        if permission not in PERMISSIONS_BY_ROLE["analyst"]
    }


def test_scorer_sees_only_own_decisions(console_deployment, open_console, application_by_decision):
    officer_decision_id = console_deployment.server.score(
        application_by_decision["reject"], role="officer"
    ).json()["decision_id"]
    scorer = open_console(console_deployment.server, console_deployment.keys["scorer"])
    assert "Rejected" in scorer.submit_application(application_by_decision["reject"]).text
    for path in (officer_decision_id, f"{officer_decision_id}/notice"):
        assert scorer.get(f"/console/decisions/{path}").status_code == 404


def test_post_without_valid_csrf_token_is_rejected(console_deployment, open_console):
    admin, other_session = (
        open_console(console_deployment.server, console_deployment.keys["admin"]) for _ in range(2)
    )
    for path in (path for method, path, _ in GUARDED_ROUTES if method == "POST"):
        for data, headers in (
            ({}, {}),
            ({"csrf": other_session.csrf}, {}),
            ({"csrf": "é"}, {}),
            ({"csrf": admin.csrf}, {"Sec-Fetch-Site": "same-site"}),
        ):
            response = admin.post(path, data=data, headers=headers)
            assert (response.status_code, "out of date" in response.text) == (403, True), path
    anonymous_client = open_console(console_deployment.server)
    assert (
        anonymous_client.post("/console/sign-in", data={"key": console_deployment.keys["admin"]}).status_code
        == 403
    )
    assert not is_signed_in(anonymous_client)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_session_cookie_is_protected_and_opaque(console_deployment, open_console, scheme):
    client, key = open_console(console_deployment.server), console_deployment.keys["officer"]
    data = {"csrf": client.open_page("/console/sign-in").get_input_value("csrf"), "key": f" {key}\n"}
    headers = {"X-Forwarded-Proto": scheme}
    response = client.post("/console/sign-in", data=data, headers=headers, follow_redirects=False)
    token, *attributes = response.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=lax", "Max-Age=36000", "Path=/console"} <= set(attributes)
    assert ("Secure" in attributes) == (scheme == "https")
    assert key not in token
    assert token.partition("=")[2] not in str(console_deployment.execute_sql("SELECT * FROM sessions"))


def test_sign_in_redirects_only_within_console(console_deployment, open_console):
    client, key = open_console(console_deployment.server), console_deployment.keys["officer"]
    sign_in_url = client.get("/console/decisions?borrower_id=B%201").url
    assert client.sign_in(key, sign_in_url).get_input_value("borrower_id") == "B 1"
    for external_url in ("/docs", "/console/../docs", f"//127.0.0.1:{console_deployment.server.port}/docs"):
        assert client.sign_in(key, f"/console/sign-in?next={external_url}").path == "/console/apply"


def test_invalid_keys_are_not_echoed_and_are_rate_limited(sqlite_deployment, open_console):
    anonymous_client = open_console(sqlite_deployment.start_server("--no-worker"))
    data = {"csrf": anonymous_client.open_page("/console/sign-in").get_input_value("csrf"), "key": "ls_wrong"}
    responses = [anonymous_client.post("/console/sign-in", data=data) for _ in range(61)]
    assert [response.status_code for response in responses] == [401] * 60 + [429]
    assert "ls_wrong" not in responses[0].text


def test_session_is_shared_and_revoked_across_replicas(create_deployment, open_console):
    with create_deployment("postgresql", trained=False) as deployment:
        first_server, second_server = (deployment.start_server("--no-worker") for _ in range(2))

        def sign_in_on_both_replicas(name):
            first_client = open_console(first_server, create_key(deployment.context, name, "officer", "test"))
            second_client = open_console(second_server)
            second_client.cookies = first_client.cookies
            assert is_signed_in(second_client)
            return first_client, second_client

        first_client, second_client = sign_in_on_both_replicas("leaves")
        first_client.submit_form("/console/sign-out")
        assert not is_signed_in(second_client)
        for invalidate_key in (revoke_key, rotate_key):
            _, second_client = sign_in_on_both_replicas(invalidate_key.__name__)
            invalidate_key(deployment.context, invalidate_key.__name__, "test")
            wait_until(lambda: not is_signed_in(second_client))  # noqa: B023
        _, second_client = sign_in_on_both_replicas("expires")
        deployment.execute_sql("UPDATE sessions SET expires_at = now()")
        wait_until(lambda: not is_signed_in(second_client))


def test_csrf_token_survives_session_expiry(console_deployment, open_console, application_by_decision):
    officer = open_console(console_deployment.server, console_deployment.keys["officer"])
    token = officer.csrf
    console_deployment.execute_sql("UPDATE sessions SET expires_at = '2020-01-01T00:00:00.000Z'")
    assert (
        "nothing that you typed is lost"
        in officer.submit_application(application_by_decision["approve"]).text
    )
    officer.sign_in(console_deployment.keys["officer"])
    assert "Approved" in officer.submit_application(application_by_decision["approve"], csrf=token).text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("overview", 200),
        ("nowhere", 404),
        ("static/guard.py", 404),
        ("overview?product=%00", 404),
        ("decisions/%00", 404),
        ("decisions?application_id=%00&since=never&cursor=%00", 200),
        ("referrals?cursor=%00", 422),
        ("monitoring?since=2030-01-02&until=2030-01-01", 200),
        ("monitoring?version=99999999999999999999", 404),
        ("models/one", 422),
        ("models/99999999999999999999/report", 404),
        ("training/jobs/1", 404),
        ("training/uploads/1?train=x", 404),
        ("audit?cursor=99999999999999999999", 422),
    ],
)
def test_responses_are_html_with_security_headers(console_deployment, open_console, path, status):
    response = open_console(console_deployment.server, console_deployment.keys["admin"]).get(
        f"/console/{path}"
    )
    assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert response.headers["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in response.headers["content-security-policy"]
    assert response.headers["cache-control"] == "no-store"


def test_openapi_excludes_console_routes(console_deployment):
    assert "/console" not in console_deployment.server.get_client().get("/openapi.json").text
