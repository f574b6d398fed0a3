"""Signing up through a mailed link that works once."""

import os
import smtplib
from email.message import EmailMessage
from uuid import UUID

from fastapi import APIRouter, BackgroundTasks, HTTPException
from pydantic import BaseModel, Field

from app.dependencies import Database

router = APIRouter(prefix="/signup")


class Signup(BaseModel):
    email: str = Field(pattern=r"^[^@\s]+@[^@\s]+$")


def mail_link(address: str, token: UUID) -> None:
    message = EmailMessage()
    message["From"] = "notes@example.com"
    message["To"] = address
    message["Subject"] = "Confirm your address"
    message.set_content(f"Welcome! To get your API key, open {os.environ['APP_URL']}/signup/{token}")
    with smtplib.SMTP(os.environ["SMTP_HOST"], int(os.environ["SMTP_PORT"]), timeout=10) as smtp:
        smtp.send_message(message)


@router.post("", status_code=202)
async def sign_up(db: Database, signup: Signup, tasks: BackgroundTasks) -> dict[str, str]:
    token = await db.fetchval("insert into signups (email) values ($1) returning token", signup.email)
    tasks.add_task(mail_link, signup.email, token)
    return {"status": "mailed"}


@router.get("/{token}")
async def confirm(db: Database, token: UUID) -> dict[str, str]:
    key = await db.fetchval(
        """
        with confirmed as (delete from signups where token = $1 returning email)
        insert into users (email) select email from confirmed
        on conflict (email) do update set api_key = default
        returning api_key
        """,
        token,
    )
    if key is None:
        raise HTTPException(404, "this link is unknown or was used")
    return {"api_key": key}
