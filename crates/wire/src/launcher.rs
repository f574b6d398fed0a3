//! Messages between the launcher and the helper container in which it runs the Linux binary.
//!
//! The launcher's broker holds one stream to each container, and sends a [`HelperRequest`] on it. Both ends
//! come from one package, so these messages have no version but the binary's own.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::agent::TerminalSize;

/// The protocol's name.
pub const PROTOCOL: &str = concat!("launcher/", env!("CARGO_PKG_VERSION"));
/// When the Linux binary is started with this as `argv[0]`, it serves the broker on its standard streams.
pub const HELPER_PROGRAM: &str = "/usr/local/libexec/sandtest-helper";
/// The volume that holds the store.
pub const STORE_VOLUME: &str = "/var/lib/sandtest";
/// The only other place in a container that takes writes and is not the host's.
pub const HELPER_TEMP: &str = "/run/sandtest-helper";

/// What the broker asks of a container.
#[derive(Debug, Serialize, Deserialize)]
pub enum HelperRequest {
    /// The stream then carries a connection on which the helper sends a [`HostRequest`] for each stream.
    ServeHost,
    /// The stream then carries a launcher's connection, on which that sends a [`SessionRequest`] for each stream.
    Session,
    /// The stream is joined to this port of the container's loopback.
    Dial(u16),
    /// Replies whether a process, such as a keeper, still needs the container.
    IsBusy,
}

/// What a launcher asks of a container.
#[derive(Debug, Serialize, Deserialize)]
pub enum SessionRequest {
    /// Replies with the [`Needs`] of these arguments.
    ReadArguments(Vec<OsString>),
    /// Replies with the [`ProjectPaths`] of this text of a `sandtest.toml`.
    ReadConfig(String),
    /// Runs sandtest. The launcher goes on with [`Notice`]s, and the reply is the exit code or why nothing ran.
    Run(Box<Invocation>),
    /// The three streams after `Run` are its standard input, output and error.
    Standard,
}

/// What a command line needs from the host.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    /// The folder that `-C` names.
    pub directory: Option<PathBuf>,
    /// How it depends on its working directory.
    pub project: ProjectUse,
    /// The files and folders that its arguments name.
    pub paths: Vec<NamedPath>,
    /// The variables that list more folders for it.
    pub path_lists: Vec<String>,
    /// What it does with standard input.
    pub input: InputUse,
    /// Whether it ends with the process that started it.
    pub follows_parent: bool,
}

/// How a command depends on its working directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProjectUse {
    /// Not at all.
    #[default]
    None,
    /// It uses the project of a `sandtest.toml`, if there is one.
    IfConfigured,
    /// Without such a file, the working directory is the project.
    Always,
}

/// What a command does with standard input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputUse {
    /// Nothing, so the input is left for the caller's next command.
    #[default]
    None,
    /// It reads it.
    Read,
    /// It reads it, and takes the terminal over if all three standard streams are one.
    Attach,
}

/// A path of the host as the user wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedPath {
    /// It may be relative.
    pub path: PathBuf,
    /// What is done with it.
    pub access: PathUse,
}

/// What is done with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PathUse {
    /// It is only read.
    Read,
    /// It is changed in place.
    Write,
    /// It may be created or replaced, which needs the folder that holds it.
    Create,
}

/// The paths in a `sandtest.toml` that may lead out of its folder.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProjectPaths {
    /// `root` under `[sandbox]`.
    pub root: Option<PathBuf>,
    /// Mounts, images and `env_file`s.
    pub others: Vec<NamedPath>,
}

/// One run of sandtest.
#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation {
    /// Without the program's name.
    pub arguments: Vec<OsString>,
    /// The working directory, with `-C` applied.
    pub cwd: PathBuf,
    /// The caller's variables, without those that describe the host.
    pub env: Vec<(OsString, OsString)>,
    /// The certificates that the caller trusts.
    pub certificates: Vec<Bundle>,
    /// What standard input, output and error are.
    pub streams: [StreamKind; 3],
    /// The size of the caller's terminal, if a stream is one.
    pub terminal: Option<TerminalSize>,
    /// What the run may need to know of its launcher.
    pub caller: Caller,
}

/// A file of certificates on the host.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bundle {
    /// The variables that name it.
    pub variables: Vec<String>,
    /// What it holds.
    pub text: String,
}

/// What stands in for one of the caller's standard streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamKind {
    /// `/dev/null`.
    Null,
    /// A pipe.
    Pipe,
    /// The run's one terminal.
    Terminal,
    /// For standard error, whatever standard output is, which keeps the two in order.
    Output,
}

/// The launcher, as a run sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    /// The launcher's path on the host.
    pub program: PathBuf,
    /// The files that its output is redirected to.
    pub outputs: Vec<PathBuf>,
}

/// What happens to a launcher during a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// It got SIGINT. Signals go by name, because their numbers differ between systems.
    Interrupt,
    /// It got SIGTERM.
    Terminate,
    /// It got SIGHUP.
    HangUp,
    /// It got SIGQUIT.
    Quit,
    /// It got SIGUSR1.
    User1,
    /// It got SIGUSR2.
    User2,
    /// Its terminal has this size now.
    Resize(TerminalSize),
}

/// What a process in a container asks of the host.
#[derive(Debug, Serialize, Deserialize)]
pub enum HostRequest {
    /// Listens until the stream ends. The reply is the address that was bound, or a [`Refusal`].
    Listen {
        /// The address on the host.
        address: SocketAddr,
        /// The port of the container's loopback that connections are passed to.
        port: u16,
    },
    /// Connects to the host's loopback, replies with `()` or a [`Refusal`], and joins the stream to that.
    Connect(SocketAddr),
}

/// An error of the host's, whose error numbers need not be Linux's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    message: String,
    is_address_in_use: bool,
}

impl From<&io::Error> for Refusal {
    fn from(error: &io::Error) -> Self {
        Self { message: error.to_string(), is_address_in_use: error.kind() == io::ErrorKind::AddrInUse }
    }
}

impl From<Refusal> for io::Error {
    fn from(Refusal { message, is_address_in_use }: Refusal) -> Self {
        Self::new(if is_address_in_use { io::ErrorKind::AddrInUse } else { io::ErrorKind::Other }, message)
    }
}
