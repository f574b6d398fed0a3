//! The handle on a sandbox, and the backends that start one.
//!
//! A [`Sandbox`] is a private network and process tree. A [`View`] is one arrangement of files in it,
//! and a [`Process`] runs in a view. Everything here is a request to the sandbox's agent, so it
//! works the same whichever backend started that agent.

mod agent_log;
mod backend;
mod blocks;
mod capabilities;
mod cleanup;
mod clock;
pub mod cluster;
mod command;
mod copies;
pub mod doctor;
mod elf;
mod error;
mod faults;
mod files;
mod image;
mod layout;
mod limits;
mod listen;
pub mod machine;
pub mod microvm;
mod namespace;
mod options;
mod output;
mod plan;
#[cfg(feature = "kubernetes")]
mod pod;
mod process;
mod sandbox;
mod shortcut;
pub mod snapshot;
mod switch;
mod view;

pub use backend::Backend;
pub use blocks::Blocks;
pub use capabilities::Capabilities;
pub use cleanup::CleanupGuard;
pub use command::Command;
pub use copies::is_served;
pub use error::Error;
pub use files::{FileReader, FileWriter, Files};
pub use image::Image;
pub use layout::{Derive, ExtraFile, Layer, Mount, MountSource, Project, ProjectWrites, ViewSpec, Writes};
pub use limits::{Limit, LimitKind, Limits};
pub use listen::Listening;
pub use namespace::{SECCOMP_PROFILE, remedy};
pub use options::Options;
pub use output::{Capture, Captured, Keep, Output};
pub use plan::WORKSPACE;
pub use process::{Control, Events, Process, Signal};
pub use sandbox::{Connection, Sandbox};
pub use sandtest_wire::agent::{
    Accepted, Access, Activity, Channel, Destination, DirEntry, Event, Exit, Fault, FileKind, Interception,
    Metadata, NetworkFault, Pid, Reads, ResourceLimit, TerminalSize, Usage, User, WriteMode,
};
pub use sandtest_wire::host::HostListener;
pub use sandtest_wire::{Stream, Writer};
pub use switch::switch_warnings;
pub use view::{View, ViewId};
