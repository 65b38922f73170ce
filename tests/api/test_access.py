import itertools
import re
from collections import defaultdict

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from app.http.guards import GuardedRoute
from app.server.application import build_api
from app.services.auth.api_keys import create_key
from app.services.auth.permissions import ROLES
from app.services.server_state import ServerState
from app.simulation.portfolio import SPEC, loans_csv
from tests.support.fixtures import PRODUCT, train_on_csv
from tests.support.identity_provider import run_identity_provider

ADMIN = frozenset({"admin"})
ANALYST, OFFICER = ADMIN | {"analyst"}, ADMIN | {"officer"}
SCORER, READER, ANY_KEY = OFFICER | {"scorer"}, OFFICER | ANALYST, frozenset(ROLES)
ANYONE = ANY_KEY | {None}
# The routes that each set of roles may call. Every route must be listed.
ROUTES_BY_ROLES = {
    ANYONE: """
        GET /healthz, GET /readyz, GET /openapi.json, GET /, GET /console/, GET /console/static/{name},
        GET /console/sign-in, POST /console/sign-in, GET /console/sign-in/oidc, GET /console/sign-in/oidc/callback
    """,
    ANY_KEY: """
        GET /products, GET /products/{product}/schema, GET /events,
        GET /decisions/{decision_id}, GET /decisions/{decision_id}/notice, GET /applications/{application_id:path},
        GET /console, GET /console/{path:path}, POST /console/sign-out,
        GET /console/decisions/{decision_id}, GET /console/decisions/{decision_id}/notice
    """,
    SCORER: "POST /score, POST /score/batch, GET /console/apply, POST /console/apply",
    READER: "GET /decisions, GET /console/decisions, GET /console/decisions.csv",
    OFFICER: """
        POST /decisions/{decision_id}/review, GET /console/referrals, POST /console/decisions/{decision_id}/review,
        POST /decisions/{decision_id}/claim, DELETE /decisions/{decision_id}/claim,
        POST /console/decisions/{decision_id}/claim, POST /console/decisions/{decision_id}/release
    """,
    ANALYST: """
        GET /admin/products/{product}/challenger, GET /console/challenger,
        GET /admin/changes, GET /admin/changes/{change_id}, GET /console/changes, GET /console/changes/{change_id},
        GET /admin/products/{product}/models/{version}/export, POST /admin/products/{product}/models/import,
        GET /console/models/import, POST /console/models/import, POST /console/models/{version}/export,
        POST /decisions/{decision_id}/replay, POST /outcomes, GET /products/{product}/monitoring, GET /metrics,
        GET /products/{product}/vintages,
        POST /admin/retrain, GET /admin/jobs, GET /admin/jobs/{job_id}, POST /admin/jobs/{job_id}/cancel,
        GET /admin/audit, GET /admin/products/{product}/models, GET /admin/products/{product}/policy,
        GET /admin/products/{product}/cutoffs, POST /admin/products/{product}/backtest,
        GET /admin/products/{product}/policies, GET /admin/products/{product}/policy/diff,
        GET /admin/products/{product}/models/{version}/report, GET /admin/products/{product}/models/{version}/card,
        GET /admin/products/{product}/models/{version}/assessment,
        GET /admin/products/{product}/models/{version}/shadow,
        GET /console/decisions/{decision_id}/replay, GET /console/audit, GET /console/overview,
        GET /console/monitoring, GET /console/outcomes, POST /console/outcomes,
        GET /console/models, GET /console/models/{version}, POST /console/models/{version}/shadow,
        GET /console/models/{version}/report, GET /console/models/{version}/card.csv,
        GET /console/policy, POST /console/policy/draft, POST /console/policy/backtest,
        GET /console/policy/versions, GET /console/policy/versions/{version},
        POST /console/policy/versions/{version}/backtest,
        GET /console/policy/backtest, GET /console/policy/backtest/swaps.csv,
        GET /products/{product}/fairness, GET /console/fairness, GET /console/monitoring/pack.html,
        GET /console/training, POST /console/training/uploads, POST /console/training/retrain,
        GET /console/training/uploads/{upload_id}, POST /console/training/uploads/{upload_id},
        GET /console/training/jobs/{job_id}, GET /console/training/jobs/{job_id}/progress,
        GET /console/training/uploads/{upload_id}/bins, POST /console/training/uploads/{upload_id}/bins,
        GET /console/training/uploads/{upload_id}/spec.toml, POST /console/training/jobs/{job_id}/confirm,
        POST /console/training/jobs/{job_id}/cancel
    """,
    ADMIN: """
        POST /admin/products/{product}/challenger, DELETE /admin/products/{product}/challenger,
        POST /console/challenger, POST /console/challenger/stop,
        PUT /admin/products/{product}/approvals, POST /console/changes/requirement,
        POST /admin/changes/{change_id}/approve, POST /admin/changes/{change_id}/reject,
        POST /admin/changes/{change_id}/withdraw, POST /admin/changes/{change_id}/collect,
        POST /console/changes/{change_id}/approve, POST /console/changes/{change_id}/reject,
        POST /console/changes/{change_id}/collect,
        GET /admin/webhooks, POST /admin/webhooks, DELETE /admin/webhooks/{webhook_id},
        GET /console/webhooks, POST /console/webhooks, POST /console/webhooks/remove,
        POST /admin/products/{product}/models/{version}/promote, POST /admin/products/{product}/rollback,
        POST /admin/products/{product}/default, PUT /admin/products/{product}/policy,
        POST /admin/products/{product}/policy/rollback,
        GET /console/keys, POST /console/keys, POST /console/keys/rotate, POST /console/keys/revoke,
        POST /console/people/sign-out,
        POST /console/models/{version}/promote, POST /console/models/{version}/restore,
        POST /console/models/default, POST /console/policy
    """,
}
ROLES_BY_ROUTE = {
    route.strip(): roles for roles, routes in ROUTES_BY_ROLES.items() for route in routes.split(",")
}
DOCUMENTATION_PATHS = {"/docs", "/docs/oauth2-redirect", "/static-offline-docs"}
MARKER = "Zq7marker4Xv"


@pytest.fixture(scope="module")
def module_deployment(create_deployment):
    with create_deployment("sqlite") as deployment:
        yield deployment


@pytest.fixture(scope="module")
def module_server(module_deployment):
    return module_deployment.start_server("--no-worker")


def test_every_route_has_guard_and_access_rule(module_deployment):
    guards_by_route, unguarded_paths = {}, set()
    for route_context in iter_route_contexts(build_api(ServerState(module_deployment.context)).routes):
        if isinstance(route_context.original_route, GuardedRoute):
            guards_by_route |= {
                f"{method} {route_context.path}": route_context.original_route.guard
                for method in route_context.methods
            }
        else:
            unguarded_paths.add(route_context.path)
    assert unguarded_paths <= DOCUMENTATION_PATHS
    assert guards_by_route.keys() == ROLES_BY_ROUTE.keys()
    public_routes = {route for route, guard in guards_by_route.items() if guard.permission is None}
    assert public_routes == {route for route, roles in ROLES_BY_ROUTE.items() if roles == ANYONE}


def get_csrf_token(browser):
    return re.search(r'name="csrf" value="(\w+)"', browser.get("/console/sign-in").text)[1]


@pytest.mark.parametrize("role", [None, *ROLES])
def test_role_access_matches_rules(module_deployment, module_server, role):
    def is_authorized(route):
        """Request `route` for a nonexistent product, so that an authorized request changes nothing."""
        method, path = route.split()
        client = browser if path.startswith("/console") else module_server.get_client(role)
        form = (
            {"csrf": token, "key": module_deployment.keys.get(role)}
            if route == "POST /console/sign-in"
            else None
        )
        response = client.request(method, re.sub("{.*?}", "0", path), params={"product": "absent"}, data=form)
        assert response.status_code < 500, route
        if form:
            return response.status_code == (303 if role else 401)
        location = response.headers.get("location", "")
        return response.status_code not in (401, 403) and "sign-in" not in location

    with httpx.Client(base_url=module_server.url, timeout=60, verify=False) as browser:
        token = get_csrf_token(browser)
        assert is_authorized("POST /console/sign-in")
        mismatched_routes = [
            route for route, roles in ROLES_BY_ROUTE.items() if is_authorized(route) != (role in roles)
        ]
    assert mismatched_routes == []


def test_person_access_matches_rules(module_deployment, monkeypatch):
    """A person has the union of their roles in the console, and their session never opens the API."""
    public_routes = {route for route, roles in ROLES_BY_ROUTE.items() if roles == ANYONE}
    with run_identity_provider() as provider:
        monkeypatch.setattr(
            module_deployment, "environment", module_deployment.environment | provider.environment
        )
        server = module_deployment.start_server("--no-worker")
        for person_roles in (*({role} for role in ROLES), {"officer", "analyst"}):
            provider.set_claims("person", groups=[f"credit-{role}s" for role in person_roles])
            with httpx.Client(base_url=server.url, timeout=60, verify=False) as browser:
                browser.get(provider.authorize(browser, "person"))
                headers = {
                    "Cookie": "; ".join(f"{name}={value}" for name, value in browser.cookies.items()),
                    "Authorization": f"Bearer {browser.cookies['lendscore_session']}",
                }
                for route in ROLES_BY_ROUTE.keys() - public_routes:
                    method, path = route.split()
                    url = f"{re.sub('{.*?}', '0', path)}?product=absent"
                    status = browser.request(method, url, headers=headers).status_code
                    if path.startswith("/console"):
                        assert status == (404 if person_roles & ROLES_BY_ROUTE[route] else 403), route
                    else:
                        assert status in (401, 429), route


@pytest.mark.parametrize(
    "headers",
    [{}, {"Authorization": "Bearer wrong", "X-Forwarded-For": "192.0.2.1"}],
    ids=["no key", "wrong key"],
)
def test_no_route_reveals_product_without_key(module_server, headers):
    schema = module_server.get_client().get(f"/products/{PRODUCT}/schema").json()
    fields = schema["properties"]
    # Words such as "age" and "other" also occur in static text.
    private_terms = {PRODUCT, *(name for name in fields if "_" in name)} - {"application_id", "borrower_id"}
    private_terms |= {
        level for field in fields.values() for level in field.get("examples", ()) if len(level) > 8
    }
    assert len(private_terms) > 10
    paths = {route.split()[1] for route in ROLES_BY_ROUTE} | DOCUMENTATION_PATHS

    def fetch_response(method, path, product):
        url = re.sub("{.*?}", "1", path.replace("{product}", product))
        body = {"product": product, "application": {}} if method != "GET" else None
        response = client.request(method, url, params={"product": product}, json=body)
        return response.status_code, response.text

    with httpx.Client(base_url=module_server.url, headers=headers, timeout=60, verify=False) as client:
        get_csrf_token(client)  # sets the cookie that the sign-in page's token derives from
        for method, path in itertools.product(("GET", "POST", "PUT"), sorted(paths)):
            status, text = fetch_response(method, path, PRODUCT)
            assert [term for term in private_terms if term in text] == [], (method, path)
            if not headers:  # wrong keys are rate-limited, which changes the response
                assert (status, text) == fetch_response(method, path, "absent"), (method, path)


def test_openapi_without_key_shows_only_demo(sqlite_deployment):
    train_on_csv(sqlite_deployment, loans_csv(1000, seed=2), "demo", spec=SPEC)
    server = sqlite_deployment.start_server("--no-worker")
    for role, expected_product in ((None, "demo"), ("scorer", PRODUCT), (None, "demo")):
        operation = server.get_client(role).get("/openapi.json").json()["paths"]["/score"]["post"]
        example = operation["requestBody"]["content"]["application/json"]["example"]
        assert server.get_client().post("/score", json=example).json()["product"] == expected_product


def test_405_lists_all_methods_of_path(module_server):
    methods_by_path = defaultdict(set)
    for method, path in map(str.split, ROLES_BY_ROUTE):
        methods_by_path[path] |= {method, "GET"} if path.startswith("/console/") else {method}
    for path, expected_methods in methods_by_path.items():
        response = module_server.get_client().patch(re.sub("{.*?}", "1", path))
        assert (response.status_code, set(response.headers["allow"].split(", "))) == (405, expected_methods)


def test_scorer_reads_only_own_decisions(module_deployment, module_server, applicants):
    decision_id = module_server.score(applicants[0], key="mine").json()["decision_id"]
    other_scorer_headers = {
        "Authorization": f"Bearer {create_key(module_deployment.context, 'another', 'scorer', 'test')}"
    }
    anonymous_client = module_server.get_client(None)
    assert module_server.get_client("scorer").get(f"/decisions/{decision_id}").status_code == 200
    for path in (f"/decisions/{decision_id}", f"/decisions/{decision_id}/notice"):
        assert anonymous_client.get(path, headers=other_scorer_headers).json()["code"] == "unknown_decision"
    other_response = anonymous_client.post(
        "/score",
        json={"application": applicants[0]},
        headers=other_scorer_headers | {"Idempotency-Key": "mine"},
    )
    assert other_response.json()["decision_id"] != decision_id


def test_applicant_data_and_keys_never_reach_logs_or_errors(deployment, applicants):
    server, valid_application = deployment.start_server("--no-worker"), applicants[0]
    ids, admin = {"application_id": MARKER, "borrower_id": MARKER}, server.get_client()
    scored_response = server.score(valid_application | {"housing": MARKER}, key=MARKER, **ids)
    decision_id = scored_response.json()["decision_id"]
    outcome = {"application_id": MARKER, "bad": MARKER}
    errors = [
        *(
            server.score(valid_application | {"loan_amount": value}, **ids)
            for value in (MARKER, [MARKER], f"{MARKER}\0")
        ),
        server.score(valid_application, key=MARKER, **ids),
        server.score(valid_application, test=MARKER),
        server.score(MARKER),
        server.score(valid_application, borrower_id=MARKER * 100),
        admin.post("/score", content=f'{{"application": {MARKER}'),
        admin.post("/outcomes", json={"product": PRODUCT, "outcomes": [outcome]}),
        admin.post(f"/decisions/{decision_id}/review", json={"decision": MARKER, "reason": MARKER}),
        admin.get(f"/decisions/{MARKER}"),
        admin.get("/decisions", params={"borrower_id": MARKER, "since": MARKER}),
        admin.get("/products", headers={"Authorization": f"Bearer {MARKER}"}),
    ]
    batch = admin.post(
        "/score/batch", json={"requests": [{"application": valid_application | {"loan_amount": MARKER}}]}
    )
    # Provoke an unhandled error whose PostgreSQL message quotes the row.
    deployment.execute_sql("CREATE UNIQUE INDEX one_review ON reviews (reason)")
    path = f"/decisions/{decision_id}/review"
    reviews = [
        admin.post(path, json={"decision": decision, "reason": MARKER})
        for decision in ("approve", "reject", "approve")
    ]
    errors.append(next(response for response in reviews if response.status_code == 500))
    assert all(response.is_error for response in errors)

    response_texts = [
        response.text for response in (*errors, batch, admin.get("/metrics"), admin.get("/admin/audit"))
    ]
    server.process.terminate()
    server.process.wait()
    all_output = "\n".join([*response_texts, server.log_path.read_text()])
    assert "request_failed" in all_output
    assert not [
        secret for secret in (MARKER, *deployment.keys.values()) if secret.lower() in all_output.lower()
    ]
