"""Alembic runs this file to apply the migrations to the app's database."""

from alembic import context

from saas.db import engine
from saas.models import Base

with engine.connect() as connection:
    context.configure(connection=connection, target_metadata=Base.metadata)
    with context.begin_transaction():
        context.run_migrations()
