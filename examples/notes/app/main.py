"""The application and its database pool."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
from fastapi import FastAPI

from app import notes, signup
from app.dependencies import Database


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1) as pool:
        app.state.pool = pool
        yield


app = FastAPI(title="Notes", lifespan=lifespan)
app.include_router(notes.router)
app.include_router(signup.router)


@app.get("/healthz")
async def health(db: Database) -> dict[str, str]:
    await db.execute("select 1")
    return {"status": "ok"}
