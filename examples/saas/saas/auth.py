"""Users sign up, log in and ask for a password reset here."""

import hashlib
import secrets
from datetime import UTC, datetime, timedelta

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, Field
from sqlalchemy import select

from saas import jobs
from saas.db import kv, queue
from saas.dependencies import CurrentTenant, CurrentUser, Database
from saas.models import Tenant, User

TRIAL = timedelta(days=14)
SESSION_SECONDS = 3600
LOGINS_PER_MINUTE = 5

router = APIRouter()


class Login(BaseModel):
    email: str = Field(pattern=r"^[^@]+@[^@]+$")
    password: str = Field(min_length=8)


class Signup(Login):
    slug: str = Field(pattern=r"^[a-z]{3,20}$")


class PasswordReset(BaseModel):
    email: str


def hash_password(password: str) -> str:
    """This hash is weak, to keep the example short. A real app needs a salt for each user and far more rounds."""
    return hashlib.pbkdf2_hmac("sha256", password.encode(), b"salt", 1000).hex()


def throttle(tenant: Tenant, email: str) -> None:
    key = f"rl:{tenant.slug}:{email}"
    attempts = kv.incr(key)
    kv.expire(key, 60)
    if attempts > LOGINS_PER_MINUTE:
        raise HTTPException(429, "slow down")


@router.post("/signup", status_code=201)
def sign_up(db: Database, signup: Signup) -> dict[str, str]:
    tenant = Tenant(slug=signup.slug, trial_ends_at=datetime.now(UTC) + TRIAL)
    db.add(tenant)
    db.flush()
    db.add(User(tenant_id=tenant.id, email=signup.email, password_hash=hash_password(signup.password), role="admin"))
    db.commit()
    queue.enqueue(jobs.send_mail, signup.email, "Welcome", f"https://{tenant.slug}.saas.test/start")
    return {"slug": tenant.slug, "trial_ends_at": tenant.trial_ends_at.isoformat()}


@router.post("/login")
def log_in(db: Database, tenant: CurrentTenant, login: Login, response: Response) -> dict[str, int]:
    throttle(tenant, login.email)
    user = db.scalar(
        select(User).where(
            User.tenant_id == tenant.id,
            User.email == login.email,
            User.password_hash == hash_password(login.password),
        )
    )
    if user is None:
        raise HTTPException(401, "wrong")
    session_id = secrets.token_hex(16)
    kv.set(f"session:{session_id}", user.id, ex=SESSION_SECONDS)
    response.set_cookie("sid", session_id, httponly=True, max_age=SESSION_SECONDS)
    return {"id": user.id}


@router.post("/password-reset", status_code=202)
def request_password_reset(db: Database, tenant: CurrentTenant, reset: PasswordReset) -> None:
    """The response is the same for an unknown address, so it does not reveal who has an account."""
    if db.scalar(select(User).where(User.tenant_id == tenant.id, User.email == reset.email)):
        link = f"https://{tenant.slug}.saas.test/reset/{secrets.token_hex(8)}"
        queue.enqueue(jobs.send_mail, reset.email, "Reset your password", link)


@router.get("/me")
def read_profile(tenant: CurrentTenant, user: CurrentUser) -> dict[str, str | int]:
    return {
        "email": user.email,
        "role": user.role,
        "tenant": tenant.slug,
        "plan": tenant.plan,
        "credits": tenant.credits,
    }
