"""The API and the worker share these connections to Postgres and Valkey."""

import os

from redis import Redis
from rq import Queue
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

REDIS_URL = os.environ["REDIS_URL"]

# The ping replaces a connection that has been lost since its last use.
engine = create_engine(os.environ["DATABASE_URL"].replace("postgresql://", "postgresql+psycopg://"), pool_pre_ping=True)
new_session = sessionmaker(engine, expire_on_commit=False)
kv = Redis.from_url(REDIS_URL, socket_timeout=1)
queue = Queue(connection=kv)
