"""Creates the first schema."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "disarms",
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("guarantee", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("policy", "guarantee"),
    )
    op.create_table(
        "entries",
        sa.Column("sidecar", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("received", sa.Double(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=True),
        sa.Column("sealed", sa.Boolean(), nullable=False),
        sa.Column("line", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("sidecar", "seq"),
    )
    op.create_index("ix_entries_of_run", "entries", ["sidecar", "run", "seq"])
    op.create_index("ix_entries_received", "entries", ["received"])
    op.create_table(
        "fleet_spending",
        sa.Column("hour", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("dollars", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("hour"),
    )
    op.create_table(
        "grants",
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("sidecar", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("episode", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("policy", "pool", "sidecar", "run", "episode"),
    )
    op.create_table(
        "looks",
        sa.Column("sidecar", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("received", sa.Double(), nullable=False),
        sa.Column("score", sa.Double(), nullable=True),
        sa.Column("reading", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("sidecar", "run", "number"),
    )
    op.create_index("ix_looks_received", "looks", ["received"])
    op.create_table(
        "orders",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("sidecar", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("turns", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("answered", sa.Boolean(), nullable=False),
        sa.Column("refusal", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_orders_time", "orders", ["time"])
    op.create_table(
        "outcomes",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("solved", sa.Boolean(), nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "name"),
    )
    op.create_index("ix_outcomes_time", "outcomes", ["time"])
    op.create_table(
        "policies",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("guarantee", sa.Text(), nullable=False),
        sa.Column("budget", sa.Double(), nullable=True),
        sa.Column("confidence", sa.Double(), nullable=True),
        sa.Column("basis", sa.Text(), nullable=False),
        sa.Column("seen", sa.Double(), nullable=False),
        sa.Column("unarmed", sa.Text(), nullable=True),
        sa.Column("seen_armed", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("name", "guarantee"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("sidecar", sa.Text(), nullable=False),
        sa.Column("local_id", sa.Text(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("received", sa.Double(), nullable=False),
        sa.Column("updated", sa.Double(), nullable=False),
        sa.Column("active_until", sa.Double(), nullable=True),
        sa.Column("phase", sa.Text(), nullable=False),
        sa.Column("score", sa.Double(), nullable=True),
        sa.Column("notable", sa.Boolean(), nullable=False),
        sa.Column("contradicted", sa.Boolean(), nullable=False),
        sa.Column("breached", sa.Boolean(), nullable=False),
        sa.Column("wandered", sa.Boolean(), nullable=False),
        sa.Column("stopped", sa.Boolean(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("guarantee", sa.Text(), nullable=False),
        sa.Column("exempt", sa.Boolean(), nullable=False),
        sa.Column("crossed", sa.Boolean(), nullable=False),
        sa.Column("ended", sa.Text(), nullable=True),
        sa.Column("subagent", sa.Boolean(), nullable=False),
        sa.Column("task", sa.Text(), nullable=True),
        sa.Column("attempt", sa.Text(), nullable=True),
        sa.Column("is_copy", sa.Boolean(), nullable=False),
        sa.Column("pod", sa.Text(), nullable=True),
        sa.Column("words", sa.Text(), nullable=False),
        sa.Column("identity", sa.JSON(), nullable=False),
        sa.Column("state", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_runs_active_until", "runs", ["active_until"])
    op.create_index(
        "ix_runs_breached",
        "runs",
        ["updated", "id"],
        sqlite_where=sa.text("breached = 1"),
        postgresql_where=sa.text("breached = true"),
    )
    op.create_index(
        "ix_runs_budget", "runs", ["guarantee", "exempt", "ended", "subagent", "crossed"]
    )
    op.create_index(
        "ix_runs_contradicted",
        "runs",
        ["updated", "id"],
        sqlite_where=sa.text("contradicted = 1"),
        postgresql_where=sa.text("contradicted = true"),
    )
    op.create_index("ix_runs_newest", "runs", ["updated", "id"])
    op.create_index("ix_runs_pod", "runs", ["pod"])
    op.create_index("ix_runs_received", "runs", ["received"])
    op.create_index(
        "ix_runs_stopped",
        "runs",
        ["updated", "id"],
        sqlite_where=sa.text("stopped = 1"),
        postgresql_where=sa.text("stopped = true"),
    )
    op.create_index("ix_runs_task", "runs", ["task"])
    op.create_index(
        "ix_runs_wandered",
        "runs",
        ["updated", "id"],
        sqlite_where=sa.text("wandered = 1"),
        postgresql_where=sa.text("wandered = true"),
    )
    op.create_index("ix_runs_worst", "runs", ["notable", "updated", "id"])
    op.create_table(
        "sidecars",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("identity", sa.JSON(), nullable=False),
        sa.Column("seen", sa.Double(), nullable=False),
        sa.Column("has_left", sa.Boolean(), nullable=False),
        sa.Column("blind", sa.BigInteger(), nullable=False),
        sa.Column("undelivered", sa.BigInteger(), nullable=False),
        sa.Column("ledger_seq", sa.BigInteger(), nullable=False),
        sa.Column("ledger_head", sa.Text(), nullable=False),
        sa.Column("ledger_signed", sa.BigInteger(), nullable=False),
        sa.Column("public_key", sa.Text(), nullable=True),
        sa.Column("ledger_fault", sa.Text(), nullable=True),
        sa.Column("fault_time", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "ix_sidecars_faulty",
        "sidecars",
        ["fault_time"],
        sqlite_where=sa.text("fault_time IS NOT NULL"),
        postgresql_where=sa.text("fault_time IS NOT NULL"),
    )
    op.create_index("ix_sidecars_seen", "sidecars", ["seen"])
    op.create_table(
        "spending",
        sa.Column("sidecar", sa.Text(), nullable=False),
        sa.Column("hour", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("dollars", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("sidecar", "hour"),
    )
    op.create_table(
        "totals",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
