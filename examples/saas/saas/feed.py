"""A tenant's events reach WebSocket clients through a Valkey channel. The feed asks for no login."""

import json

from fastapi import APIRouter, WebSocket
from redis.asyncio import Redis

from saas.db import REDIS_URL, kv
from saas.models import Tenant

router = APIRouter()


def publish(tenant: Tenant, event: str, name: str) -> None:
    kv.publish(f"feed:{tenant.slug}", json.dumps({"event": event, "name": name}))


@router.websocket("/feed/{slug}")
async def follow(websocket: WebSocket, slug: str) -> None:
    async with Redis.from_url(REDIS_URL).pubsub() as subscription:
        # Subscribing comes first, so that a client misses no event once it is connected.
        await subscription.subscribe(f"feed:{slug}")
        await websocket.accept()
        async for message in subscription.listen():
            if message["type"] == "message":
                await websocket.send_text(message["data"].decode())
