//! A real Postgres in a sandbox: server, migrations and reset.
