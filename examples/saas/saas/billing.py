"""Tenants buy credits through a payment provider, which confirms each payment with a signed webhook."""

import hashlib
import hmac
import json
import os
import time
from typing import Annotated

import httpx2
from fastapi import APIRouter, Depends, Header, HTTPException, Request
from pydantic import BaseModel
from sqlalchemy import select, update

from saas.dependencies import CurrentTenant, Database, members_only
from saas.models import Payment, Tenant

WEBHOOK_SECRET = os.environ["PAY_WEBHOOK_SECRET"].encode()
SIGNATURE_SECONDS = 300

router = APIRouter()


class Credits(BaseModel):
    amount: int


def create_payment_intent(tenant: Tenant, amount: int, idempotency_key: str) -> str:
    """Ask the provider to collect the amount, and return the provider's id for the payment."""
    response = httpx2.post(
        "https://api.pay.test/v1/payment_intents",
        data={"amount": amount, "currency": "usd", "metadata[tenant]": tenant.slug},
        headers={"Idempotency-Key": idempotency_key},
    )
    response.raise_for_status()
    return str(response.json()["id"])


async def signed_body(request: Request, pay_signature: Annotated[str, Header()] = "t=0,v1=") -> bytes:
    """The header holds a recent Unix time in `t`, and the HMAC of that time and the body in `v1`."""
    body = await request.body()
    fields = dict(field.split("=", 1) for field in pay_signature.split(","))
    expected = hmac.new(WEBHOOK_SECRET, f"{fields['t']}.".encode() + body, hashlib.sha256).hexdigest()
    if not hmac.compare_digest(expected, fields["v1"]) or abs(time.time() - int(fields["t"])) > SIGNATURE_SECONDS:
        raise HTTPException(400, "bad signature")
    return body


@router.post("/payments", status_code=201, dependencies=[members_only])
def buy_credits(
    db: Database, tenant: CurrentTenant, credits: Credits, idempotency_key: Annotated[str, Header()]
) -> dict[str, str | int | None]:
    payment = db.scalar(select(Payment).where(Payment.tenant_id == tenant.id, Payment.idem_key == idempotency_key))
    if payment is None:
        provider_id = create_payment_intent(tenant, credits.amount, idempotency_key)
        payment = Payment(tenant_id=tenant.id, idem_key=idempotency_key, amount=credits.amount, provider_id=provider_id)
        db.add(payment)
        db.commit()
    return {"id": payment.id, "provider_id": payment.provider_id, "status": payment.status}


@router.post("/webhooks/pay")
def confirm_payment(db: Database, body: Annotated[bytes, Depends(signed_body)]) -> dict[str, bool]:
    """The provider may send an event twice, so only the first one adds credits."""
    provider_id = json.loads(body)["data"]["id"]
    payment = db.scalar(select(Payment).where(Payment.provider_id == provider_id).with_for_update())
    if payment is not None and payment.status != "paid":
        payment.status = "paid"
        db.execute(
            update(Tenant)
            .where(Tenant.id == payment.tenant_id)
            .values(plan="pro", credits=Tenant.credits + payment.amount)
        )
        db.commit()
    return {"received": True}


@router.post("/credits/spend", dependencies=[members_only])
def spend_credits(db: Database, tenant: CurrentTenant, credits: Credits) -> dict[str, int]:
    """The tenant's row is locked, so concurrent requests cannot spend the same credits."""
    db.refresh(tenant, with_for_update=True)
    if tenant.credits < credits.amount:
        raise HTTPException(402, "no credit")
    tenant.credits -= credits.amount
    db.commit()
    return {"credits": tenant.credits}
