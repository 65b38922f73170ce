"""Alembic's entry point. `app.storage.migrate` passes a connection that already holds the migration lock."""

from alembic import context

from app.storage.columns import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, transactional_ddl=True
)
with context.begin_transaction():
    context.run_migrations()
