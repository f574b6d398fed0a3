//! The database, driven through its own API in a real sandbox.

mod database;
mod migrations;
mod property;
mod reset;
mod snapshots;
mod supabase;
