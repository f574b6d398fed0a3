//! Offers stacks and sandboxes to coding agents over the Model Context Protocol.
//!
//! There are two sets of tools: `stack_*`, for testing a project, and a set that is compatible with
//! microsandbox's. Every access to the host that an agent asks for is first checked against the owner's
//! [`Settings`].

pub mod skill;

mod arguments;
mod call;
mod connections;
mod exec_session;
mod failure;
mod policy;
mod sandbox;
mod schema;
mod server;
mod settings;
mod stack;
mod state;
mod tool;
mod transport;
mod utf8;

pub use self::server::{Error, ToolSet, serve};
pub use self::settings::{BadSetting, Settings};
