"""The caches, metrics and request batcher of one server process, refreshed from the database."""

import asyncio
import threading
from collections.abc import Callable

from app.errors import Unavailable
from app.logs import log_failure
from app.services.auth.key_cache import ApiKeyCache
from app.services.auth.oidc_settings import parse_oidc_settings
from app.services.auth.oidc_sign_in import OidcSignIn
from app.services.context import Context
from app.services.online_scoring.batcher import RequestBatcher
from app.services.online_scoring.executor import DecisionExecutor
from app.services.online_scoring.metrics import ServerMetrics
from app.services.registry.live_products import LiveProductCache
from app.storage import files
from app.storage.database import DATABASE_TIMEOUT_SECONDS, build_timeout_error

REFRESH_INTERVAL_SECONDS = 0.5
_WRITE_PROBE = bytes(256 * 1024)


async def run_in_thread_with_timeout[T](function: Callable[[], T]) -> T:
    """Run `function` in a thread. Raise `Unavailable` after `DATABASE_TIMEOUT_SECONDS`."""
    try:
        return await asyncio.wait_for(asyncio.to_thread(function), DATABASE_TIMEOUT_SECONDS)
    except TimeoutError:
        raise build_timeout_error() from None


class ServerState:
    batcher: RequestBatcher

    def __init__(self, context: Context) -> None:
        self.context = context
        self.key_cache = ApiKeyCache(context)
        self.oidc_settings = parse_oidc_settings(context.settings)
        self.oidc_sign_in = OidcSignIn(context, self.oidc_settings) if self.oidc_settings else None
        self.live_products = LiveProductCache(context)
        self.metrics = ServerMetrics()
        self._stop_event = threading.Event()

    async def start(self) -> None:
        self.refresh()
        executor = DecisionExecutor(self.context, self.live_products, self.metrics)
        self.batcher = RequestBatcher(executor, self.metrics, self.context.settings.max_queue)
        # One thread per cache, so that loading a large model never delays a revocation.
        for refresh in (self.key_cache.refresh, self.live_products.refresh):
            threading.Thread(
                target=self._refresh_periodically, args=(refresh,), name="refresh", daemon=True
            ).start()

    async def stop(self) -> None:
        self._stop_event.set()
        await self.batcher.close()
        await asyncio.to_thread(self.context.database.close)

    def refresh(self) -> None:
        """Reload both caches. Call after changing a key, model or policy, before sending the response."""
        self.key_cache.refresh()
        self.live_products.refresh()

    def _refresh_periodically(self, refresh: Callable[[], None]) -> None:
        is_failing = False
        while not self._stop_event.wait(REFRESH_INTERVAL_SECONDS):
            try:
                refresh()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    log_failure("refresh_failed", error)
                is_failing = True

    def check_ready(self) -> None:
        """Raise `Unavailable` unless a decision could be made and committed now."""
        self.key_cache.refresh()
        if self.live_products.unavailable_products:
            raise Unavailable("A live model could not be loaded.", code="model_unavailable")
        # Reads succeed on a full disk, and there may be no traffic to detect recovery, so probe with a write.
        if self.batcher.is_failing:
            probe_id = files.save_file(self.context.database, "readiness probe", _WRITE_PROBE)
            with self.context.database.write() as connection:
                files.delete_files(connection, [probe_id])
            self.batcher.is_failing = False
