"""Today's tables. Every change here needs a migration, and a test compares the two."""

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

metadata = sa.MetaData()

observations = sa.Table(
    "observations",
    metadata,
    sa.Column("sequence", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
    sa.Column("id", sa.String(36), nullable=False),
    sa.Column("job_id", sa.BigInteger(), nullable=False),
    sa.Column("array_id", sa.BigInteger()),
    sa.Column("array_task", sa.BigInteger()),
    sa.Column("uid", sa.BigInteger(), nullable=False),
    sa.Column("ended_at", sa.Double(), nullable=False),
    sa.Column("body", sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql"), nullable=False),
    sa.Index("by_id", "id", unique=True),
    sa.Index("by_job", "job_id"),
    sa.Index("by_array", "array_id", "array_task"),
    mysql_charset="utf8mb4",
)
