"""The application joins the routes of the other modules."""

from datetime import UTC, datetime

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from redis import RedisError

from saas import auth, billing, feed, files, graph, projects, webhooks
from saas.db import kv

app = FastAPI(title="SaaS")
app.include_router(auth.router)
app.include_router(billing.router)
app.include_router(feed.router)
app.include_router(files.router)
app.include_router(graph.router)
app.include_router(projects.router)
app.include_router(webhooks.router)


@app.exception_handler(RedisError)
def unavailable(_request: Request, _error: RedisError) -> JSONResponse:
    return JSONResponse({"detail": "try again later"}, 503)


@app.get("/healthz")
def health() -> dict[str, bool | str]:
    return {"ok": kv.ping(), "now": datetime.now(UTC).isoformat()}
