"""Routes get their database session, their tenant and their caller from here."""

import os
from collections.abc import Iterator
from typing import Annotated

import jwt
from fastapi import Depends, HTTPException, Request
from sqlalchemy import select
from sqlalchemy.orm import Session

from saas.db import kv, new_session
from saas.models import Tenant, User

ISSUER = os.environ["OIDC_ISSUER"]

signing_keys = jwt.PyJWKClient(f"{ISSUER}/.well-known/jwks.json")


def database() -> Iterator[Session]:
    with new_session() as db:
        yield db


Database = Annotated[Session, Depends(database)]


def current_tenant(db: Database, request: Request) -> Tenant:
    """The subdomain names the tenant, so acme.saas.test belongs to acme."""
    slug = request.headers["host"].split(".")[0]
    tenant = db.scalar(select(Tenant).where(Tenant.slug == slug))
    if tenant is None:
        raise HTTPException(404, "no such tenant")
    return tenant


CurrentTenant = Annotated[Tenant, Depends(current_tenant)]


def token_email(token: str) -> str:
    try:
        key = signing_keys.get_signing_key_from_jwt(token).key
        claims = jwt.decode(token, key, ["RS256"], audience="saas", issuer=ISSUER)
    except jwt.PyJWTError as error:
        raise HTTPException(401, str(error)) from error
    return str(claims["email"])


def session_user_id(request: Request) -> int:
    user_id = kv.get(f"session:{request.cookies.get('sid')}")
    if user_id is None:
        raise HTTPException(401, "log in")
    return int(user_id)


def current_user(db: Database, tenant: CurrentTenant, request: Request) -> User:
    """The caller sends an OIDC token or a session cookie, and must be a member of the tenant."""
    if token := request.headers.get("authorization", "").removeprefix("Bearer "):
        is_caller = User.email == token_email(token)
    else:
        is_caller = User.id == session_user_id(request)
    user = db.scalar(select(User).where(is_caller, User.tenant_id == tenant.id))
    if user is None:
        raise HTTPException(403, "not a member")
    return user


CurrentUser = Annotated[User, Depends(current_user)]
members_only = Depends(current_user)
