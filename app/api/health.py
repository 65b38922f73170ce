"""Health and readiness."""

from app.api.schemas import HealthStatus, ReadinessStatus
from app.http.guards import PUBLIC, ServerStateDependency, create_guarded_router
from app.services.server_state import run_in_thread_with_timeout

router = create_guarded_router("Health")


@router.get("/healthz", name="health", dependencies=[PUBLIC])
async def check_health() -> HealthStatus:
    """Check that the process is running."""
    return HealthStatus(status="ok")


@router.get("/readyz", name="readiness", dependencies=[PUBLIC])
async def check_readiness(server_state: ServerStateDependency) -> ReadinessStatus:
    """Check that the database accepts commits and the live models are loaded."""
    await run_in_thread_with_timeout(server_state.check_ready)
    return ReadinessStatus(status="ready")
