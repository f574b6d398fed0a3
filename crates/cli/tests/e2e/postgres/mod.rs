//! The database: most of it through its own API, in a real sandbox.

mod database;
mod dumps;
mod ledgers;
mod migrations;
mod property;
mod real_tools;
mod reset;
mod snapshots;
mod stack;
mod supabase;
