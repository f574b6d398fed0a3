"""Create the first tables."""

from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.execute(
        """
        create table tenants (
            id serial primary key,
            slug text unique not null,
            plan text not null default 'trial',
            credits int not null default 0,
            trial_ends_at timestamptz not null,
            webhook_url text
        );

        create table users (
            id serial primary key,
            tenant_id int not null references tenants,
            email text not null,
            password_hash text,
            role text not null default 'member',
            unique (tenant_id, email)
        );

        create table projects (
            id serial primary key,
            tenant_id int not null references tenants,
            owner_id int not null references users,
            name text not null,
            summary text,
            embedding jsonb,
            created_at timestamptz not null default now()
        );

        create table payments (
            id serial primary key,
            tenant_id int not null references tenants,
            idem_key text not null,
            amount int not null,
            provider_id text,
            status text not null default 'pending',
            unique (tenant_id, idem_key)
        );

        create table deliveries (
            id serial primary key,
            tenant_id int not null,
            event text not null,
            status text not null
        );
        """
    )
