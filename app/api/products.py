"""The live products and their application schemas."""

from app.http.guards import AnyCaller, ServerStateDependency, create_guarded_router
from app.services.registry.products import build_application_schema, list_live_products
from app.services.registry.schemas import ApplicationSchema, LiveProductList

router = create_guarded_router("Products")


@router.get("/products")
def list_products(_: AnyCaller, server_state: ServerStateDependency) -> LiveProductList:
    """List the products that have a live model."""
    server_state.live_products.refresh()
    return {"products": list_live_products(server_state.live_products)}


@router.get("/products/{product}/schema", name="product_schema")
def read_application_schema(
    _: AnyCaller, server_state: ServerStateDependency, product: str
) -> ApplicationSchema:
    """Get the JSON Schema of an application, with an example."""
    return build_application_schema(server_state.live_products.get_product(product))
