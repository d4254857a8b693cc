"""Alembic runs this, inside the transaction that `migrate` holds."""

from alembic import context

if __name__ != "turnwatch.fleet.migrations.env":  # a plain import has no context
    context.configure(connection=context.config.attributes["connection"])
    context.run_migrations()
