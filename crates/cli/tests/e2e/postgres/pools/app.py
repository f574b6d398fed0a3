"""A pool with prepared statements and no error handling: any database error ends the process.

Each request adds a note. All the while, a reader checks that the seeded notes are there.
"""

import asyncio
import json
import os
import sys

INSERT = "insert into notes (mood) values ({}) returning id, pg_backend_pid()"
COUNT = "select count(*) from notes where mood = {}"


async def with_asyncpg():
    import asyncpg

    pool = await asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=2, max_size=2)
    return lambda sql, mood: pool.fetchrow(sql.format("$1"), mood)


async def with_psycopg():
    from psycopg_pool import AsyncConnectionPool

    pool = AsyncConnectionPool(os.environ["DATABASE_URL"], min_size=2, open=False)
    await pool.open(wait=True)

    async def query(sql, mood):
        async with pool.connection() as connection:
            return await (await connection.execute(sql.format("%s"), [mood], prepare=True)).fetchone()

    return query


async def main():
    query = await {"asyncpg": with_asyncpg, "psycopg": with_psycopg}[sys.argv[1]]()
    backends, polls = set(), 0

    async def serve(reader, writer):
        while line := await reader.readline():
            if line == b"\r\n":
                note, backend = await query(INSERT, "glad")
                backends.add(backend)
                body = json.dumps({"id": note, "backends": len(backends), "polls": polls})
                writer.write(f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())

    await asyncio.start_server(serve, "127.0.0.1", int(os.environ["PORT"]))
    while True:
        (seeded,) = await query(COUNT, "sad")
        assert seeded == 2, f"the reader saw {seeded} seeded notes"
        polls += 1
        await asyncio.sleep(0.005)


asyncio.run(main())
