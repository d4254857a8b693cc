"""Spending is kept as responses, and all policies share the grants."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.drop_table("spending")
    op.create_index("ix_runs_of_sidecar", "runs", ["sidecar"])
    op.create_table(
        "responses",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("received", sa.Double(), nullable=False),
        sa.Column("dollars", sa.Double(), nullable=False),
        sa.Column("unpriced", sa.LargeBinary(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_responses_in_order", "responses", ["time", "id"])
    op.create_index("ix_responses_received", "responses", ["received"])
    op.create_index("ix_responses_run", "responses", ["run"])
    op.create_table(
        "sums",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_sums_run", "sums", ["run"])
    op.create_index("ix_sums_session", "sums", ["session"])

    latest = "SELECT sidecar, run, episode, min(pool) AS pool, max(time) AS time FROM grants"
    given = op.get_bind().execute(sa.text(f"{latest} GROUP BY sidecar, run, episode")).all()
    op.drop_table("grants")
    grants = op.create_table(
        "grants",
        sa.Column("sidecar", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("episode", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("sidecar", "run", "episode"),
    )
    op.create_index("ix_grants_of_pool", "grants", ["pool", "time"])
    op.bulk_insert(grants, [row._asdict() for row in given])
