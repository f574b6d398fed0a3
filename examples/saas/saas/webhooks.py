"""A tenant can name a URL to which the worker posts its events."""

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from saas.dependencies import CurrentTenant, Database, members_only
from saas.urls import is_public

router = APIRouter(dependencies=[members_only])


class Webhook(BaseModel):
    url: str


@router.put("/webhook")
def set_webhook(db: Database, tenant: CurrentTenant, webhook: Webhook) -> Webhook:
    if not is_public(webhook.url):
        raise HTTPException(422, "url must be public")
    tenant.webhook_url = webhook.url
    db.commit()
    return webhook
