"""The console's session and browser cookies, and its CSRF tokens."""

import hmac

from fastapi import Request, Response

from app.errors import NotAllowed
from app.services.auth.sessions import SESSION_LIFETIME

SESSION_COOKIE = "lendscore_session"
# The CSRF token derives from this cookie. It outlives a session, so an open form survives a new sign-in.
BROWSER_COOKIE = "lendscore_browser"
COOKIE_PATH = "/console"


def is_https(request: Request) -> bool:
    # Trusting X-Forwarded-Proto from any peer is safe: a forged value only breaks its sender's own sign-in.
    return request.url.scheme == "https" or request.headers.get("x-forwarded-proto", "").startswith("https")


def set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    # Lax, not Strict: the identity provider's callback is a cross-site navigation that needs the cookies.
    secure = is_https(request)
    max_age = int(SESSION_LIFETIME.total_seconds()) if name == SESSION_COOKIE else None
    response.set_cookie(name, value, max_age, path=COOKIE_PATH, secure=secure, httponly=True, samesite="lax")


def clear_session_cookie(response: Response) -> None:
    response.delete_cookie(SESSION_COOKIE, COOKIE_PATH)


def compute_csrf_token(browser_id: str, csrf_secret: str = "") -> str:
    """Bind the token to `csrf_secret` too, so a sibling host that injects a browser cookie cannot forge it."""
    return hmac.new(csrf_secret.encode(), browser_id.encode(), "sha256").hexdigest()


def check_csrf_token(request: Request, submitted_token: object, csrf_secret: str = "") -> None:
    browser_id = request.cookies.get(BROWSER_COOKIE)
    is_same_origin = request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    expected_token = compute_csrf_token(browser_id or "", csrf_secret)
    if not (
        browser_id
        and is_same_origin
        and hmac.compare_digest(str(submitted_token).encode(), expected_token.encode())
    ):
        message = "This form is out of date, or did not come from the console. Open its page again."
        raise NotAllowed(message, code="csrf")
