"""The standing decision of an application: its latest decision that is not a test.

An application is a product and an application id. The definition is a query and not a stored state,
so it needs no lock between replicas, and inserting a decision does not have to maintain it.
"""

from sqlalchemy import Text, literal_column


def build_standing_id_sql(product_sql: str, application_id_sql: str) -> str:
    """Build a scalar subquery for the id of the standing decision, or NULL. It is one index seek.

    Concatenating '' and ordering by `borrower_superseded` leave the planner only `decisions_by_application`,
    whatever its statistics say.
    """
    return f"""(
        SELECT standing.id FROM decisions AS standing
        WHERE standing.application_id = {application_id_sql} AND standing.product || '' = {product_sql}
            AND standing.test = false AND standing.borrower_superseded <= false
        ORDER BY standing.borrower_superseded DESC, standing.id DESC LIMIT 1
    )"""


# For a query on `decisions`: a row stands if `decisions.c.id == STANDING_ID`.
STANDING_ID = literal_column(build_standing_id_sql("decisions.product", "decisions.application_id"), Text)
