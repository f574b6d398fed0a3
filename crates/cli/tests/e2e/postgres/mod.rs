//! The database: most of it through its own API, in a real sandbox.

mod database;
mod migrations;
mod property;
mod reset;
mod snapshots;
mod stack;
mod supabase;
