"""Settings, read from `LENDSCORE_*` environment variables."""

from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict
lazy import psutil


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LENDSCORE_", env_ignore_empty=True, frozen=True)

    database_url: str = Field(default="sqlite:///lendscore.db", repr=False)
    models_dir: Path = Path("models")
    dask_scheduler: str | None = None
    retention_months: int = Field(default=25, ge=0)
    max_queue: int = Field(default=4096, ge=1)
    max_child_memory_mb: int = Field(default_factory=lambda: psutil.virtual_memory().total // 2_000_000, ge=1)
    # Validated together, by `parse_oidc_settings`, when a server starts.
    oidc_issuer: str = ""
    oidc_client_id: str = ""
    oidc_client_secret: str = Field(default="", repr=False)
    oidc_roles: str = ""
    oidc_groups_claim: str = "groups"
    oidc_scopes: str = "openid profile email"
    oidc_redirect_uri: str | None = None
