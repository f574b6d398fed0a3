"""The worker runs these jobs, which the API puts on the queue."""

import hashlib
import hmac
import json
import os
import smtplib
import time
from email.message import EmailMessage

import httpx2

from saas.db import new_session
from saas.models import Delivery
from saas.urls import is_public

SIGNING_SECRET = b"outgoing-secret"
WEBHOOK_ATTEMPTS = 3


def send_mail(address: str, subject: str, text: str) -> None:
    # The delay stands for slow work such as rendering a template, so the mail arrives well after the response.
    time.sleep(0.3)
    message = EmailMessage()
    message["From"] = "hi@saas.test"
    message["To"] = address
    message["Subject"] = subject
    message.set_content(text)
    with smtplib.SMTP(os.environ["SMTP_HOST"], int(os.environ["SMTP_PORT"])) as smtp:
        smtp.send_message(message)


def post_signed(url: str, body: bytes) -> str:
    """Post the body until it is accepted or the attempts run out, and return the last status or "error"."""
    signature = hmac.new(SIGNING_SECRET, body, hashlib.sha256).hexdigest()
    headers = {"X-Signature": signature, "Content-Type": "application/json"}
    for _ in range(WEBHOOK_ATTEMPTS):
        try:
            status = str(httpx2.post(url, content=body, headers=headers).status_code)
        except httpx2.HTTPError:
            status = "error"
        if status.startswith("2"):
            break
        time.sleep(0.2)
    return status


def deliver_webhook(tenant_id: int, url: str, event: str, data: dict[str, object]) -> None:
    body = json.dumps({"event": event, "data": data}).encode()
    # The URL is checked again, because its host may have moved since the URL was saved.
    status = post_signed(url, body) if is_public(url) else "blocked"
    with new_session.begin() as db:
        db.add(Delivery(tenant_id=tenant_id, event=event, status=status))
