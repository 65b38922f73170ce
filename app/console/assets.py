"""The console's static files."""

import hashlib
from functools import cache
from importlib.resources import files

ASSETS = {
    "console.css": ("app.console", "static", "text/css"),
    "training.css": ("app.console", "static", "text/css"),
    "monthly_pack.css": ("app.console", "static", "text/css"),
    "console.js": ("app.console", "static", "text/javascript"),
    "icon.svg": ("app.console", "static", "image/svg+xml"),
    "charts.css": ("app.reports", "styles", "text/css"),
}


@cache
def load_asset(name: str) -> tuple[bytes, str]:
    """Return the content and media type of asset `name`."""
    package, directory, media_type = ASSETS[name]
    return (files(package) / directory / name).read_bytes(), media_type


@cache
def build_asset_url(name: str) -> str:
    """Build a URL that includes a content hash, so browsers can cache the asset indefinitely."""
    return f"/console/static/{name}?v={hashlib.sha256(load_asset(name)[0]).hexdigest()[:12]}"
