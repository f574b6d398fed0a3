"""A route for examples/notes that talks to Postgres as its caller says, and swallows every error."""

import asyncio
import contextlib
import os

import asyncpg
from app.dependencies import Database
from fastapi import APIRouter, Request

router = APIRouter()


async def perform(pool, connection, how, text, *values):
    match how:
        case "simple":
            await connection.execute(text)
        case "prepared":
            await connection.fetch(text, *values)
        case "pipeline":
            await connection.executemany(text, [[value] for value in values])
        case "cursor":
            async with connection.transaction():
                [row async for row in connection.cursor(text, prefetch=2)]
        case "copy":
            await connection.copy_records_to_table(text, columns=["email"], records=[[value] for value in values])
        case "repeat":
            for _ in range(values[0]):
                await connection.execute(f"{text} /* {'x' * values[1]} */")
        case "together":
            await asyncio.gather(*(pool.execute(text) for _ in range(values[0])))
        case "variable":
            value = os.environ[values[0]]
            print(f"\x1b[31m{value}\x1b[0m")
            await connection.execute(text, f"\x1b[31m{value}\x1b[0m")


@router.post("/do")
async def do(db: Database, request: Request):
    async with db.acquire() as connection:
        for order in await request.json():
            with contextlib.suppress(asyncpg.PostgresError):
                await perform(db, connection, *order)
