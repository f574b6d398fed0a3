# mypy: disable-error-code="import-not-found, import-untyped"
"""Records sales in Postgres, counts them in Valkey and in memory, and forecasts the next."""

import itertools
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
import pandas
from fastapi import FastAPI
from redis.asyncio import Redis
from scipy import stats
from sklearn.linear_model import LinearRegression

served = itertools.count(1)
valkey = Redis.from_url(os.environ["REDIS_URL"])


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=2) as app.state.pool, valkey:
        await app.state.pool.execute("create table if not exists sales (id serial primary key, cents int not null)")
        await valkey.ping()
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/healthz")
async def health() -> None:
    pass


@app.post("/sales/{cents}")
async def record(cents: int) -> dict[str, int]:
    row = await app.state.pool.fetchval("insert into sales (cents) values ($1) returning id", cents)
    return {"id": row, "counted": await valkey.incr("sales"), "served": next(served)}


@app.get("/forecast")
async def forecast() -> dict[str, float]:
    rows = await app.state.pool.fetch("select id, cents from sales")
    sales = pandas.DataFrame(map(dict, rows))
    model = LinearRegression().fit(sales[["id"]], sales["cents"])
    following = model.predict(pandas.DataFrame({"id": [sales["id"].max() + 1]}))
    return {"next": float(following[0]), "spread": float(stats.iqr(sales["cents"]))}
