"""What routes ask for: the database, and who is calling."""

from typing import Annotated

import asyncpg
from fastapi import Depends, Header, HTTPException, Request


async def database(request: Request) -> asyncpg.Pool:
    return request.app.state.pool


Database = Annotated[asyncpg.Pool, Depends(database)]


async def user_id(db: Database, authorization: Annotated[str, Header()] = "") -> int:
    key = authorization.removeprefix("Bearer ")
    found: int | None = await db.fetchval("select id from users where api_key = $1", key)
    if found is None:
        raise HTTPException(401, "unknown API key", {"WWW-Authenticate": "Bearer"})
    return found


UserId = Annotated[int, Depends(user_id)]
