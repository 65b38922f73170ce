"""A minimal OpenID Connect provider on loopback. It enforces PKCE, and can issue invalid ID tokens."""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

from app.services.auth.permissions import ROLES

ROLES_BY_GROUP = {f"credit-{role}s": role for role in ROLES}
CLIENT_ID, CLIENT_SECRET = "lendscore", "simulated-client-secret"
_CLIENT_AUTHORIZATION = f"Basic {base64.b64encode(f'{CLIENT_ID}:{CLIENT_SECRET}'.encode()).decode()}"
_LOGIN_PAGE = '<form method="post"><label>Subject <input name="sub"></label><button>Authorize</button></form>'


def _encode_base64url(content):
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


def sign_token(claims, key, algorithm="RS256", key_id=None):
    return jwt.encode({"alg": algorithm, "kid": key_id or key.kid}, claims, key)


def encode_unsigned_token(claims, key):
    parts = ({"alg": "none", "kid": key.kid}, claims)
    return "".join(f"{_encode_base64url(json.dumps(part).encode())}." for part in parts)


class _RequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send_response(self, status, body, headers=None):
        self.send_response(status)
        content_type = "text/html" if isinstance(body, str) else "application/json"
        for name, value in {"Content-Type": content_type, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def do_GET(self):
        provider = self.server
        match urlsplit(self.path).path:
            case "/.well-known/openid-configuration":
                self._send_response(200, provider.metadata)
            case "/jwks":
                self._send_response(200, {"keys": [provider.key.as_dict(private=False)]})
            case "/authorize":
                self._send_response(200, _LOGIN_PAGE)
            case "/userinfo":
                access_token = self.headers["Authorization"].removeprefix("Bearer ")
                self._send_response(200, provider.claims_by_access_token[access_token])
            case _:
                self._send_response(404, "")

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.path != "/token":
            self._send_response(302, "", {"Location": self.server.issue_code(self.path, form["sub"])})
        elif self.headers["Authorization"] != _CLIENT_AUTHORIZATION:
            self._send_response(401, {"error": "invalid_client"})
        else:
            self._send_response(*self.server.exchange_code(form))


class IdentityProvider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.key = RSAKey.generate_key(auto_kid=True)
        self.build_id_token = sign_token  # (claims, signing key) -> ID token
        self.issued_id_tokens, self.claims_by_access_token = [], {}
        self._claims_by_subject, self._grants_by_code = {}, {}
        # To a browser, `localhost` is a different site from the console's `127.0.0.1`.
        self.issuer = f"http://localhost:{self.server_port}"
        self.metadata = {
            "issuer": self.issuer,
            "authorization_endpoint": f"{self.issuer}/authorize",
            "token_endpoint": f"{self.issuer}/token",
            "userinfo_endpoint": f"{self.issuer}/userinfo",
            "jwks_uri": f"{self.issuer}/jwks",
            "id_token_signing_alg_values_supported": ["RS256", "HS256", "none"],
        }
        self.environment = {
            "LENDSCORE_OIDC_ISSUER": self.issuer,
            "LENDSCORE_OIDC_CLIENT_ID": CLIENT_ID,
            "LENDSCORE_OIDC_CLIENT_SECRET": CLIENT_SECRET,
            "LENDSCORE_OIDC_ROLES": json.dumps(ROLES_BY_GROUP),
        }

    def set_claims(self, subject, **claims):
        self._claims_by_subject[subject] = claims

    def issue_code(self, authorization_url, subject):
        """Approve the request in `authorization_url` as `subject`, and return the callback URL."""
        request, code = dict(parse_qsl(urlsplit(authorization_url).query)), secrets.token_urlsafe()
        assert (request["response_type"], request["code_challenge_method"]) == ("code", "S256")
        assert "openid" in request["scope"].split()
        self._grants_by_code[code] = request, subject
        return f"{request['redirect_uri']}?{urlencode({'code': code, 'state': request['state']})}"

    def exchange_code(self, form):
        """Return the status and body of the token response. Codes stay valid, so a replay tests the client."""
        request, subject = self._grants_by_code.get(form["code"], ({}, None))
        challenge = _encode_base64url(hashlib.sha256(form["code_verifier"].encode()).digest())
        if (request.get("code_challenge"), request.get("redirect_uri")) != (challenge, form["redirect_uri"]):
            return 400, {"error": "invalid_grant"}
        access_token, now = secrets.token_urlsafe(), int(time.time())
        claims = self.claims_by_access_token[access_token] = {
            "sub": subject,
            **self._claims_by_subject[subject],
        }
        token_claims = {
            "iss": self.issuer,
            "aud": CLIENT_ID,
            "iat": now,
            "exp": now + 300,
            "nonce": request["nonce"],
        }
        self.issued_id_tokens.append(self.build_id_token(claims | token_claims, self.key))
        return 200, {
            "token_type": "Bearer",
            "access_token": access_token,
            "id_token": self.issued_id_tokens[-1],
        }

    def authorize(self, client, subject, **parameters):
        """Start a sign-in in the console `client`, approve it as `subject`, and return the callback URL."""
        start = client.get("/console/sign-in/oidc", params=parameters, follow_redirects=False)
        return self.issue_code(start.headers["location"], subject)


@contextmanager
def run_identity_provider():
    with IdentityProvider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.05,)).start()
        try:
            yield provider
        finally:
            provider.shutdown()
