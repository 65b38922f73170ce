"""Sign-in through an OpenID Connect provider on loopback."""

import asyncio
import dataclasses
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from joserfc.jwk import OctKey, RSAKey
from playwright.sync_api import expect

from app.errors import InvalidInput, NotAuthenticated, Unavailable
from app.services.auth import oidc_provider
from app.services.auth.api_keys import create_key, hash_key, rotate_key
from app.services.auth.key_cache import ApiKeyCache
from app.services.auth.oidc_settings import CALLBACK_PATH, parse_oidc_settings
from app.services.auth.sessions import authenticate_session
from app.settings import Settings
from tests.console.client import HtmlPage
from tests.console.test_sessions import is_signed_in
from tests.support.identity_provider import (
    CLIENT_SECRET,
    encode_unsigned_token,
    run_identity_provider,
    sign_token,
)

OFFICER_GROUPS = ["all-staff", "credit-officers"]


@pytest.fixture(scope="module")
def provider():
    with run_identity_provider() as provider:
        provider.set_claims("officer", name="Test Officer", groups=OFFICER_GROUPS)
        yield provider


@pytest.fixture(scope="module")
def sso_deployment(create_deployment, provider):
    with create_deployment("sqlite") as deployment:
        deployment.environment |= provider.environment
        deployment.server = deployment.start_server("--no-worker")
        yield deployment


@pytest.fixture
def sign_in(sso_deployment, provider, open_console):
    """`sign_in(subject, **claims)` returns a new console client and the page at which its sign-in ended."""

    def sign_in_person(subject, **claims):
        if claims:
            provider.set_claims(subject, **claims)
        client = open_console(sso_deployment.server)
        page = client.open_page(provider.authorize(client, subject))
        client.csrf = page.get_input_value("csrf")
        return client, page

    return sign_in_person


def build_settings(provider, **overrides):
    values = {name.removeprefix("LENDSCORE_").lower(): value for name, value in provider.environment.items()}
    return Settings(**values | overrides)


def get_principal(deployment, oidc_settings, client):
    context, token = deployment.context, client.cookies["lendscore_session"]
    return authenticate_session(context, ApiKeyCache(context), oidc_settings, token).principal


def test_browser_sign_in_names_person_in_review_and_audit(sso_deployment, provider, browser, applicants):
    server, browser_errors = sso_deployment.server, []
    provider.set_claims("browser", name="Seán O'Brien", groups=["credit-officers", "credit-analysts"])
    decision = next(
        result
        for result in server.score_batch([{"application": application} for application in applicants[:30]])
        if result["decision"] == "approve"
    )
    decision_url = f"{server.url}/console/decisions/{decision['decision_id']}"
    with browser.new_context() as context:
        tab = context.new_page()
        tab.on(
            "console", lambda message: "Content Security" in message.text and browser_errors.append(message)
        )
        tab.goto(decision_url)
        tab.get_by_role("link", name="Continue with single sign-on").click()
        tab.get_by_label("Subject").fill("browser")
        tab.get_by_role("button", name="Authorize", exact=True).click()
        expect(tab).to_have_url(decision_url)
        expect(tab.locator(".who")).to_contain_text("Officer and analyst")

        tab.get_by_text("Override this decision").click()
        tab.locator("[name=reason]").fill("The income is not confirmed.")
        tab.get_by_role("button", name="Reject").click()
        expect(tab.get_by_role("main")).to_contain_text("by Seán O'Brien (person:")

        tab.get_by_role("link", name="Audit trail").click()
        tab.get_by_label("Action").select_option("decision.override")
        tab.get_by_role("button", name="Filter").click()
        expect(tab.locator("tbody tr")).to_have_count(1)
        expect(tab.locator("tbody")).to_contain_text("Seán O'Brien (person:")
        tab.get_by_role("button", name="Sign out").click()
        expect(tab.get_by_role("heading")).to_have_text("Sign in")
    assert browser_errors == []


def replace_claims(**changes):
    return lambda claims, key: sign_token(claims | changes, key)


def remove_claim(name):
    return lambda claims, key: sign_token({other: claims[other] for other in claims if other != name}, key)


INVALID_TOKEN_BUILDERS = {
    "expired": lambda claims, key: sign_token(claims | {"exp": int(time.time()) - 60}, key),
    "no expiry": remove_claim("exp"),
    "wrong audience": replace_claims(aud="another-client"),
    "wrong authorized party": replace_claims(aud=["lendscore", "another-client"], azp="another-client"),
    "wrong issuer": replace_claims(iss="https://issuer.invalid"),
    "wrong nonce": replace_claims(nonce="another"),
    "no nonce": remove_claim("nonce"),
    "empty subject": replace_claims(sub=""),
    "NUL in subject": replace_claims(sub="a\0"),
    "wrong signature": lambda claims, key: sign_token(claims, RSAKey.generate_key(), key_id=key.kid),
    "unknown key": lambda claims, _: sign_token(claims, RSAKey.generate_key(), key_id="unknown"),
    "symmetric signature": lambda claims, key: sign_token(claims, OctKey.generate_key(), "HS256", key.kid),
    "unsigned": encode_unsigned_token,
    "malformed": lambda *_: "not.a.token",
}


@pytest.mark.parametrize("case", INVALID_TOKEN_BUILDERS)
def test_invalid_id_token_is_refused(provider, sign_in, monkeypatch, case):
    monkeypatch.setattr(provider, "build_id_token", INVALID_TOKEN_BUILDERS[case])
    client, page = sign_in("officer")
    assert page.response.status_code == 401
    assert not is_signed_in(client)


def test_replayed_id_token_is_refused(sso_deployment, provider, sign_in, monkeypatch):
    assert is_signed_in(sign_in("officer")[0])
    id_token = provider.issued_id_tokens[-1]
    monkeypatch.setattr(provider, "build_id_token", lambda *_: id_token)
    client, page = sign_in("officer")
    assert "nonce" in page.text
    assert not is_signed_in(client)
    log = sso_deployment.server.log_path.read_text()
    assert ("sign_in_failed" in log, id_token in log, CLIENT_SECRET in log) == (True, False, False)


@pytest.mark.parametrize(("subject", "status"), [("officer", 200), ("another", 401)])
def test_userinfo_supplies_groups_only_for_same_subject(provider, sign_in, monkeypatch, subject, status):
    without_groups = remove_claim("groups")
    monkeypatch.setattr(
        provider, "build_id_token", lambda claims, key: without_groups(claims | {"sub": subject}, key)
    )
    assert sign_in("officer")[1].response.status_code == status


def test_callback_is_bound_to_browser_and_expires(sso_deployment, provider, open_console):
    client, other_client, new_client = (open_console(sso_deployment.server) for _ in range(3))
    callback_url = provider.authorize(client, "officer")
    provider.authorize(other_client, "officer")
    for wrong_client in (other_client, new_client):
        assert "another browser" in wrong_client.open_page(callback_url).text
    assert client.open_page(callback_url).path == "/console/apply"

    callback_url = provider.authorize(other_client, "officer")
    sso_deployment.execute_sql("UPDATE sign_in_attempts SET expires_at = '2020-01-01T00:00:00.000Z'")
    assert other_client.get(callback_url).status_code == 401


def test_provider_error_is_shown(sso_deployment, provider, open_console):
    client = open_console(sso_deployment.server)
    for parameters, cause in (
        ({"error": "access_denied"}, "access_denied"),
        ({"code": "0"}, "invalid_grant"),
    ):
        state = httpx.URL(provider.authorize(client, "officer")).params["state"]
        response = client.get(CALLBACK_PATH, params={"state": state, **parameters})
        assert (response.status_code, cause in response.text) == (401, True)


def test_callback_completes_once_on_any_replica(create_deployment, provider, open_console):
    with create_deployment("postgresql", trained=False) as deployment:
        redirect_uri = f"https://credit.invalid{CALLBACK_PATH}"
        deployment.environment |= provider.environment | {"LENDSCORE_OIDC_REDIRECT_URI": redirect_uri}
        first, second = (open_console(deployment.start_server("--no-worker")) for _ in range(2))
        callback_url, _, query = provider.authorize(first, "officer").partition("?")
        assert callback_url == redirect_uri
        second.cookies = first.cookies
        statuses = [
            client.get(f"{CALLBACK_PATH}?{query}", follow_redirects=False).status_code
            for client in (second, first, second)
        ]
        assert statuses == [303, 401, 401]
        first.cookies = second.cookies
        assert is_signed_in(first)
        assert deployment.run_cli_json("people", "sign-out", "person:1") == {"revoked_sessions": 1}
        assert (is_signed_in(first), is_signed_in(second)) == (False, False)


def test_redirect_uri_and_cookie_follow_proxy_headers(sso_deployment, open_console):
    headers = {"Host": "credit.invalid:8443", "X-Forwarded-Proto": "https"}
    client = open_console(sso_deployment.server)
    response = client.get("/console/sign-in/oidc", headers=headers, follow_redirects=False)
    redirect_uri = httpx.URL(response.headers["location"]).params["redirect_uri"]
    assert redirect_uri == f"https://credit.invalid:8443{CALLBACK_PATH}"
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(
        response.headers.get_list("set-cookie")[0].split("; ")
    )


@pytest.mark.parametrize("next_url", ["//site.invalid", "https://site.invalid/console", "/console/../docs"])
def test_sign_in_redirects_only_within_console(sso_deployment, provider, open_console, next_url):
    client = open_console(sso_deployment.server)
    callback = client.get(provider.authorize(client, "officer", next=next_url), follow_redirects=False)
    assert callback.headers["location"] == "/console"


def test_person_without_role_is_refused_and_signed_out(sign_in):
    client, page = sign_in("visitor", name="Test Visitor")
    assert (page.response.status_code, "no 'groups' claim" in page.text) == (403, True)
    assert not is_signed_in(client)
    earlier_client, _ = sign_in("leaver", groups="credit-officers")
    assert is_signed_in(earlier_client)
    _, page = sign_in("leaver", groups=["all-staff", "admin", {"credit-admins": True}])
    assert (page.response.status_code, "none of your groups" in page.text) == (403, True)
    assert not is_signed_in(earlier_client)


def test_identity_is_issuer_and_subject(sso_deployment, provider, sign_in):
    settings = parse_oidc_settings(build_settings(provider))
    first, namesake, renamed = (
        get_principal(sso_deployment, settings, sign_in(subject, name=name, groups=OFFICER_GROUPS)[0])
        for subject, name in (("admin", "admin"), ("Admin", "admin"), ("admin", "cli:root\u202e (person:1)"))
    )
    assert (first.is_same_actor(renamed), first.is_same_actor(namesake)) == (True, False)
    assert (first.name, renamed.name) == (
        f"admin ({first.identity})",
        f"cli root (person 1) ({first.identity})",
    )
    for name in (first.identity, first.name):
        with pytest.raises(InvalidInput):
            create_key(sso_deployment.context, name, "admin", "test")
    entries = sso_deployment.run_cli_json("audit", "--actor", first.identity)["entries"]
    assert [entry["actor"] for entry in entries] == [renamed.name, first.name]


def test_rotated_key_is_same_actor(sso_deployment):
    context, key_cache = sso_deployment.context, ApiKeyCache(sso_deployment.context)
    original = key_cache.find_principal(hash_key(create_key(context, "rotated", "admin", "test").encode()))
    rotated = key_cache.find_principal(hash_key(rotate_key(context, "rotated", "test").encode()))
    other = key_cache.find_principal(hash_key(sso_deployment.keys["admin"].encode()))
    assert (original.is_same_actor(rotated), original.is_same_actor(other)) == (True, False)


def test_session_follows_current_settings(sso_deployment, provider, sign_in):
    client, settings = sign_in("officer")[0], parse_oidc_settings(build_settings(provider))
    demoting_settings = dataclasses.replace(settings, roles_by_group={"credit-officers": "scorer"})
    assert get_principal(sso_deployment, demoting_settings, client).role == "scorer"
    for changed_settings in (
        None,
        dataclasses.replace(settings, issuer="https://issuer.invalid"),
        dataclasses.replace(settings, roles_by_group={"others": "admin"}),
    ):
        with pytest.raises(NotAuthenticated):
            get_principal(sso_deployment, changed_settings, client)


def test_session_expires_and_can_be_revoked(sso_deployment, sign_in):
    admin, _ = sign_in("manager", groups=["credit-admins"])
    officer, _ = sign_in("revoked", groups=OFFICER_GROUPS)
    ((person_id,),) = sso_deployment.execute_sql("SELECT id FROM people WHERE subject = 'revoked'")
    assert "signed out" in admin.submit_form("/console/people/sign-out", identity=f"person:{person_id}").text
    assert (is_signed_in(officer), is_signed_in(admin)) == (False, True)
    assert admin.submit_form("/console/people/sign-out", identity="admin").response.status_code == 404
    sso_deployment.execute_sql("UPDATE sessions SET expires_at = '2020-01-01T00:00:00.000Z'")
    assert not is_signed_in(admin)


def test_scorer_sees_only_own_decisions(sign_in, applicants):
    first, second = (sign_in(subject, name="scorer", groups=["credit-scorers"])[0] for subject in "ab")
    page = first.submit_application(applicants[0])
    assert "for scorer (person:" in page.text
    assert second.get(page.path).status_code == 404


def test_provider_outage_names_cause_and_spares_scoring(
    sqlite_deployment, provider, open_console, applicants
):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(60)
        issuer = f"http://127.0.0.1:{listener.getsockname()[1]}"
        sqlite_deployment.environment |= provider.environment | {"LENDSCORE_OIDC_ISSUER": issuer}
        server = sqlite_deployment.start_server("--no-worker")
        client = open_console(server)
        pending_response = pool.submit(client.get, "/console/sign-in/oidc")
        with listener.accept()[0] as connection:
            connection.recv(65536)
            assert server.score(applicants[0]).status_code == 200
            connection.sendall(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        assert "returned HTTP 502" in pending_response.result().text
    responses = [client.get("/console/sign-in/oidc") for _ in range(60)]
    assert [response.status_code for response in responses] == [503] * 59 + [429]
    assert f"{issuer} could not be reached (ConnectError" in HtmlPage(responses[0]).text
    assert client.sign_in(sqlite_deployment.keys["officer"]).path == "/console/apply"


def request_authorization(provider, issuer):
    client = oidc_provider.OidcProvider(parse_oidc_settings(build_settings(provider, oidc_issuer=issuer)))
    with ThreadPoolExecutor(1) as pool:  # Playwright's event loop runs in this thread
        return pool.submit(asyncio.run, client.create_authorization_request(CALLBACK_PATH)).result()


def test_unresponsive_provider_times_out(provider, monkeypatch):
    monkeypatch.setattr(oidc_provider, "PROVIDER_TIMEOUT_SECONDS", 0.1)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(Unavailable, match="did not respond"),
    ):
        request_authorization(provider, f"http://127.0.0.1:{listener.getsockname()[1]}")


def test_invalid_discovery_document_is_named(provider, monkeypatch):
    with pytest.raises(Unavailable, match=f"does not match LENDSCORE_OIDC_ISSUER.*'{provider.issuer}'"):
        request_authorization(provider, f"{provider.issuer}/")
    for document in ("<html>", [], {"issuer": provider.issuer}):
        monkeypatch.setattr(provider, "metadata", document)
        with pytest.raises(Unavailable, match="not valid OpenID Connect"):
            request_authorization(provider, provider.issuer)


def test_partial_settings_fail_at_start_up(sso_deployment, monkeypatch):
    for name in ("LENDSCORE_OIDC_CLIENT_ID", "LENDSCORE_OIDC_ROLES"):
        monkeypatch.delitem(sso_deployment.environment, name)
    message = sso_deployment.run_cli("serve", "--port", sso_deployment.server.port, expected_status=2).stderr
    assert "LENDSCORE_OIDC_CLIENT_ID: is required" in message
    assert "LENDSCORE_OIDC_ROLES: is required" in message
    assert CLIENT_SECRET not in message


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("oidc_issuer", "http://issuer.invalid"),
        ("oidc_roles", "officers=officer"),
        ("oidc_roles", "{}"),
        ("oidc_roles", '{"officers": "boss"}'),
        ("oidc_redirect_uri", "https://credit.invalid/"),
        ("oidc_scopes", "profile,openid"),
    ],
)
def test_invalid_setting_is_named(provider, name, value):
    with pytest.raises(InvalidInput, match=f"LENDSCORE_{name.upper()}"):
        parse_oidc_settings(build_settings(provider, **{name: value}))


def test_unconfigured_server_does_not_import_authlib(sqlite_deployment):
    script = "import sys; from app.server.application import Application; Application(); print(*sys.modules)"
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=sqlite_deployment.environment, text=True
    )
    assert {"authlib", "joserfc", "cryptography"}.isdisjoint(output.split())
