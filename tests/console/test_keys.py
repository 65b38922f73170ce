"""Creating, rotating and revoking keys in the console."""

import re
import unicodedata

import pytest

from app.errors import InvalidInput
from app.services.auth.api_keys import LastAdminKey, create_key, list_api_keys, revoke_key
from tests.console.test_sessions import is_signed_in
from tests.support.fixtures import DATABASES


@pytest.fixture(scope="module")
def keys_deployment(create_deployment):
    with create_deployment("sqlite", trained=False) as deployment:
        deployment.server = deployment.start_server("--no-worker")
        yield deployment


def find_keys(page):
    return re.findall(r"ls_[\w-]{43}", page.text)


def is_valid_key(server, key):
    return server.get_client(None).get("/products", headers={"Authorization": f"Bearer {key}"}).is_success


@pytest.mark.parametrize(
    ("path", "name"), [("/console/keys", "Seán O'Brien"), ("/console/keys/rotate", "scorer")]
)
def test_new_key_is_shown_once_after_redirect(keys_deployment, open_console, path, name):
    server = keys_deployment.server
    admin, other_session = (open_console(server, keys_deployment.keys["admin"]) for _ in range(2))
    response = admin.post(
        path, data={"csrf": admin.csrf, "name": name, "role": "officer"}, follow_redirects=False
    )
    assert response.status_code == 303
    stored_sessions, url = (
        str(keys_deployment.execute_sql("SELECT * FROM sessions")),
        response.headers["location"],
    )
    assert find_keys(other_session.open_page(url)) == []
    (key,) = find_keys(admin.open_page(url))
    assert key not in f"{stored_sessions}{response.headers.raw}{server.log_path.read_text()}"
    reloaded_page = admin.open_page(url)
    assert (find_keys(reloaded_page), "shown only once" in reloaded_page.text) == ([], True)
    assert is_valid_key(server, key)


def test_new_webhook_secret_is_shown_once_after_redirect(keys_deployment, open_console):
    admin = open_console(keys_deployment.server, keys_deployment.keys["admin"])
    page = admin.submit_form("/console/webhooks", url=f"{keys_deployment.server.url}/receiver")
    assert (page.response.request.method, "whsec_" in page.text) == ("GET", True)
    assert "whsec_" not in admin.open_page(page.response.url).text


def test_rotating_own_key_shows_it_and_ends_other_sessions(keys_deployment, open_console):
    old_key = create_key(keys_deployment.context, "own", "admin", "test")
    admin, other_session = (open_console(keys_deployment.server, old_key) for _ in range(2))
    (new_key,) = find_keys(admin.submit_form("/console/keys/rotate", name="own"))
    assert [is_valid_key(keys_deployment.server, key) for key in (old_key, new_key)] == [False, True]
    assert (is_signed_in(admin), is_signed_in(other_session)) == (True, False)


@pytest.mark.parametrize("database", DATABASES)
def test_revoking_last_admin_key_needs_confirmation(create_deployment, open_console, database):
    with create_deployment(database, trained=False) as deployment:
        server = deployment.start_server("--no-worker")
        admin = open_console(server, deployment.keys["admin"])
        (second_key,) = find_keys(admin.submit_form("/console/keys", name="second", role="admin"))
        admin.submit_form("/console/keys/revoke", name="second")
        assert not is_valid_key(server, second_key)
        with pytest.raises(LastAdminKey):
            revoke_key(deployment.context, "admin", "test")
        assert "only active admin key" in admin.submit_form("/console/keys/revoke", name="admin").text
        assert is_valid_key(server, deployment.keys["admin"])
        admin.submit_form("/console/keys/revoke", name="admin", confirm="true")
        assert not is_valid_key(server, deployment.keys["admin"])


def test_cli_revokes_last_admin_key_only_with_yes(create_deployment):
    with create_deployment("sqlite", trained=False) as deployment:
        assert "--yes" in deployment.run_cli("keys", "revoke", "admin", expected_status=2).stderr
        assert deployment.run_cli_json("keys", "revoke", "admin", "--yes") == {"revoked": "admin"}


@pytest.mark.parametrize("name", ["D\u2019Arcy, Test", "Zoe\u0308 Test", "परीक्षण कुंजी", "ทดสอบที่หนึ่ง"])
def test_key_name_accepts_any_script(keys_deployment, name):
    create_key(keys_deployment.context, name, "officer", "test")
    revoke_key(keys_deployment.context, name, "test")
    revoked_names = [key["name"] for key in list_api_keys(keys_deployment.context) if key["revoked_at"]]
    assert unicodedata.normalize("NFC", name) in revoked_names


@pytest.mark.parametrize("name", ["", "cli:root", "(simulation)", "a\u202eb", "a\nb", "'a", "a" * 101])
def test_key_name_rejects_reserved_and_control_characters(keys_deployment, name):
    with pytest.raises(InvalidInput, match="name"):
        create_key(keys_deployment.context, name, "officer", "test")
