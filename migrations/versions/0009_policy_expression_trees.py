"""The parsed expressions of each policy version. Earlier policies have none."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("policies", sa.Column("expression_trees", sa.JSON))
