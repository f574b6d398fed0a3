//! Offers stacks and sandboxes to coding agents over the Model Context Protocol.
//!
//! There are two sets of tools: `stack_*`, for testing a project, and microsandbox's, for its
//! clients. Whatever an agent asks of the host is first judged by the owner's [`Settings`].

pub mod skill;

mod arguments;
mod call;
mod connections;
mod failure;
mod policy;
mod sandbox;
mod schema;
mod server;
mod settings;
mod stack;
mod tool;
mod transport;

pub use self::server::{Error, ToolSet, serve};
pub use self::settings::{BadSetting, Settings};
