"""These classes map the tables that the migrations create."""

from datetime import datetime

from sqlalchemy import JSON, DateTime, ForeignKey, func
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class Tenant(Base):
    __tablename__ = "tenants"

    slug: Mapped[str]
    plan: Mapped[str] = mapped_column(default="trial")
    credits: Mapped[int] = mapped_column(default=0)
    trial_ends_at: Mapped[datetime] = mapped_column(DateTime(timezone=True))
    webhook_url: Mapped[str | None]


class User(Base):
    __tablename__ = "users"

    tenant_id: Mapped[int] = mapped_column(ForeignKey("tenants.id"))
    email: Mapped[str]
    password_hash: Mapped[str | None]
    role: Mapped[str] = mapped_column(default="member")


class Project(Base):
    __tablename__ = "projects"

    tenant_id: Mapped[int] = mapped_column(ForeignKey("tenants.id"))
    owner_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    name: Mapped[str]
    summary: Mapped[str | None]
    embedding: Mapped[list[float] | None] = mapped_column(JSON(none_as_null=True))
    created_at: Mapped[datetime] = mapped_column(DateTime(timezone=True), server_default=func.now())
    owner: Mapped[User] = relationship()


class Payment(Base):
    __tablename__ = "payments"

    tenant_id: Mapped[int]
    idem_key: Mapped[str]
    amount: Mapped[int]
    provider_id: Mapped[str | None]
    status: Mapped[str] = mapped_column(default="pending")


class Delivery(Base):
    __tablename__ = "deliveries"

    tenant_id: Mapped[int]
    event: Mapped[str]
    status: Mapped[str]
