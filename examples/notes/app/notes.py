"""Each user's notes, a live feed of new ones, and streamed summaries."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from app import model
from app.dependencies import Database, UserId

router = APIRouter(prefix="/notes")


class Draft(BaseModel):
    title: str = Field(min_length=1, max_length=80)
    body: str = ""


class Note(Draft):
    id: int
    summary: str | None
    created_at: datetime


listeners: defaultdict[int, set[asyncio.Queue[Note]]] = defaultdict(set)


def event(name: str, **data: object) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"


async def own_note(db: Database, user: UserId, note_id: int) -> Note:
    row = await db.fetchrow("select * from notes where id = $1 and user_id = $2", note_id, user)
    if row is None:
        raise HTTPException(404, "no such note")
    return Note(**row)


OwnNote = Annotated[Note, Depends(own_note)]


@router.get("")
async def list_notes(db: Database, user: UserId) -> list[Note]:
    rows = await db.fetch("select * from notes where user_id = $1 order by id", user)
    return [Note(**row) for row in rows]


@router.post("", status_code=201)
async def create_note(db: Database, user: UserId, draft: Draft) -> Note:
    row = await db.fetchrow(
        "insert into notes (user_id, title, body) values ($1, $2, $3) returning *",
        user,
        draft.title,
        draft.body,
    )
    note = Note(**row)
    for queue in listeners[user]:
        queue.put_nowait(note)
    return note


@router.get("/feed")
async def feed(user: UserId) -> StreamingResponse:
    async def events() -> AsyncIterator[str]:
        queue: asyncio.Queue[Note] = asyncio.Queue()
        listeners[user].add(queue)
        try:
            yield event("listening")
            while True:
                note = await queue.get()
                yield event("created", id=note.id, title=note.title)
        finally:
            listeners[user].remove(queue)

    return StreamingResponse(events(), media_type="text/event-stream")


@router.get("/{note_id}")
async def read_note(note: OwnNote) -> Note:
    return note


@router.delete("/{note_id}", status_code=204)
async def delete_note(db: Database, note: OwnNote) -> None:
    await db.execute("delete from notes where id = $1", note.id)


@router.post("/{note_id}/summary")
async def summarise_note(db: Database, note: OwnNote) -> StreamingResponse:
    async def events() -> AsyncIterator[str]:
        summary = ""
        try:
            async for piece in model.summarise(note.body):
                summary += piece
                yield event("delta", text=piece)
        except model.UnavailableError as error:
            yield event("error", message=str(error))
            return
        await db.execute("update notes set summary = $1 where id = $2", summary, note.id)
        yield event("done", summary=summary)

    return StreamingResponse(events(), media_type="text/event-stream")
