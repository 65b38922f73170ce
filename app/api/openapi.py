"""The OpenAPI document. Its request example shows a real product only to a caller with a key."""

from copy import deepcopy

from fastapi import Request
from fastapi.responses import JSONResponse

from app.http.guards import (
    PUBLIC,
    ServerStateDependency,
    authenticate_bearer,
    create_guarded_router,
    parse_bearer_key,
)
from app.services.auth.permissions import Permission
from app.services.identifiers import DEMO_PRODUCT
from app.services.registry.products import build_example_application

OPENAPI_PATH = "/openapi.json"

router = create_guarded_router("Documentation")


@router.get(OPENAPI_PATH, dependencies=[PUBLIC], include_in_schema=False)
async def read_openapi_document(request: Request, server_state: ServerStateDependency) -> JSONResponse:
    """Return the document, with an example of the default product or, without a key, of the demo."""
    product_name: str | None = DEMO_PRODUCT
    authorization = request.headers.get("authorization", "").encode("latin-1")
    if parse_bearer_key(authorization):
        principal = await authenticate_bearer(server_state, authorization, request.scope)
        principal.require_permission(Permission.READ_PRODUCTS)
        product_name = None
    document = deepcopy(request.app.openapi())  # FastAPI caches the original
    if product := server_state.live_products.find_product(product_name):
        example = {"product": product.name, "test": True, "application": build_example_application(product)}
        for path, body in (("/score", example), ("/score/batch", {"requests": [example]})):
            content = document["paths"][path]["post"]["requestBody"]["content"]
            content["application/json"]["example"] = body
    return JSONResponse(document, headers={"Vary": "Authorization"})
