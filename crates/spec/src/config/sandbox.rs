//! `[sandbox]`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use indexmap::IndexMap;

use super::parse::glob;
use super::{FileContents, files};
use crate::node::{Node, Result, choose};
use crate::schema::{Key, integer, key, keyword, of_type, one_of, string, strings};
use crate::{Invalid, paths};

pub(super) const KEYS: &[Key] = &[
    key("image", "host, an OCI reference, oci:DIR[:TAG] or ./FOLDER", string),
    key("backend", "What isolates the sandbox", || keyword("enum", Backend::ALL.map(Backend::name))),
    key("packages", "conda-forge packages to put on PATH", strings),
    key("root", "The folder that the sandbox sees as the project", string),
    key("writes", "Whether writes to the project reach the checkout", || one_of(WRITES)),
    key("hide", "Globs of project files that the sandbox does not see", strings),
    files::KEY,
    key("mounts", "HOST:GUEST or HOST:GUEST:ro", strings),
    key("cache", "Folders inside that are kept between runs", strings),
    key("memory", "The memory ceiling, such as 2GiB", string),
    key("cpus", "The processor ceiling, in cores", || of_type(["number", "string"])),
    key("processes", "The most processes and threads", integer),
];
const WRITES: &[(&str, Writes)] = &[("private", Writes::Private), ("shared", Writes::Shared)];

/// What the sandbox is made of.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sandbox {
    /// The root file system.
    pub image: Image,
    /// What isolates it.
    pub backend: Backend,
    /// conda-forge packages to put on `PATH`.
    pub packages: Vec<String>,
    /// The folder seen as the project; `None` means the git work tree's top, else the file's folder.
    pub root: Option<PathBuf>,
    /// Where writes to the project go; `None` leaves it to the command.
    pub writes: Option<Writes>,
    /// Globs of project files to hide; `None` means `.env*` files that git does not track.
    pub hide: Option<Vec<String>>,
    /// Project files that exist only inside.
    pub files: IndexMap<PathBuf, FileContents>,
    /// Host folders and files to show inside.
    pub mounts: Vec<Mount>,
    /// Folders inside that are kept between runs.
    pub cache: Vec<PathBuf>,
    /// The memory ceiling, in bytes.
    pub memory: Option<u64>,
    /// The processor ceiling, in cores; above zero.
    pub cpus: Option<f64>,
    /// The most processes and threads; above zero.
    pub processes: Option<u32>,
}

impl Sandbox {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let table = node.table(KEYS)?;
        let dir = node.span.folder();
        let mount = |node: &Node| Ok(node.parse(str::parse::<Mount>)?.relative_to(dir));
        Ok(Self {
            image: table.or_default("image", |node| node.parse(str::parse::<Image>))?.relative_to(dir),
            backend: table.or_default("backend", |node| node.parse(str::parse))?,
            packages: table.or_default("packages", |node| node.each(Node::non_blank_text))?,
            root: table.optional("root", Node::path)?,
            writes: table.optional("writes", |node| node.choice("mode", WRITES))?,
            hide: table.optional("hide", |node| node.each(glob))?,
            files: table.or_default("files", files::read)?,
            mounts: table.or_default("mounts", |node| node.each(mount))?,
            cache: table.or_default("cache", |node| node.each(Node::path))?,
            memory: table.optional("memory", |node| node.parse(parse_size))?,
            cpus: table.optional("cpus", |node| node.parse(parse_cpus))?,
            processes: table.optional("processes", |node| node.parse(parse_processes))?,
        })
    }
}

/// What isolates a sandbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// Linux namespaces, which share the host's kernel.
    #[default]
    Namespace,
    /// A virtual machine with a kernel of its own.
    Microvm,
    /// A pod in a cluster.
    Kubernetes,
}

impl Backend {
    /// Every backend.
    pub const ALL: [Self; 3] = [Self::Namespace, Self::Microvm, Self::Kubernetes];

    /// The name that users type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Microvm => "microvm",
            Self::Kubernetes => "kubernetes",
        }
    }
}

impl FromStr for Backend {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        choose("backend", text, &Self::ALL.map(|backend| (backend.name(), backend)))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Where a sandbox's root file system comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Image {
    /// The host's system files and toolchains.
    #[default]
    Host,
    /// An OCI reference, such as `python:3.13`.
    Registry(String),
    /// `oci:DIR[:TAG]`: an OCI layout on disk.
    Layout {
        /// The folder that holds `index.json`.
        dir: PathBuf,
        /// Which of its images.
        tag: Option<String>,
    },
    /// An unpacked root file system. It is written with a leading `/` or `.`.
    Folder(PathBuf),
}

impl Image {
    /// Makes a relative folder absolute.
    #[must_use]
    pub fn relative_to(self, base: &Path) -> Self {
        match self {
            Self::Layout { dir, tag } => Self::Layout { dir: paths::join(base, dir), tag },
            Self::Folder(dir) => Self::Folder(paths::join(base, dir)),
            Self::Host | Self::Registry(_) => self,
        }
    }
}

impl FromStr for Image {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let in_reference = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
        let is_layout = |rest: &&str| !rest.is_empty() && !rest.starts_with(':');
        if text == "host" {
            Ok(Self::Host)
        } else if text.starts_with(['/', '.']) {
            Ok(Self::Folder(text.into()))
        } else if let Some(rest) = text.strip_prefix("oci:").filter(is_layout) {
            Ok(match rest.rsplit_once(':').filter(|(_, tag)| !tag.is_empty() && !tag.contains('/')) {
                Some((dir, tag)) => Self::Layout { dir: dir.into(), tag: Some(tag.into()) },
                None => Self::Layout { dir: rest.into(), tag: None },
            })
        } else if text.chars().all(in_reference)
            && !text.split(':').any(str::is_empty)
            && !text.contains("//")
        {
            Ok(Self::Registry(text.into()))
        } else {
            Err(Invalid::new(format!("`{text}` is not an image"))
                .help("write `host`, a reference such as `python:3.13`, `oci:DIR[:TAG]` or `./FOLDER`"))
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("host"),
            Self::Registry(reference) => f.write_str(reference),
            Self::Layout { dir, tag: None } => write!(f, "oci:{}", dir.display()),
            Self::Layout { dir, tag: Some(tag) } => write!(f, "oci:{}:{tag}", dir.display()),
            Self::Folder(dir) => dir.display().fmt(f),
        }
    }
}

/// Where writes to the project go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Writes {
    /// To a layer of the sandbox; the checkout is never changed.
    #[default]
    Private,
    /// To the checkout.
    Shared,
}

/// `HOST:GUEST[:ro]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mount {
    /// The path on the host.
    pub host: PathBuf,
    /// The absolute path inside.
    pub guest: PathBuf,
    /// Whether writes are refused.
    pub read_only: bool,
}

impl Mount {
    /// Makes a relative host path absolute.
    #[must_use]
    pub fn relative_to(self, base: &Path) -> Self {
        Self { host: paths::join(base, &self.host), ..self }
    }
}

impl FromStr for Mount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |message: String| {
            Invalid::new(message).help("write `HOST:GUEST`, or `HOST:GUEST:ro` for read-only")
        };
        let (host, guest, read_only) = match *text.split(':').collect::<Vec<_>>() {
            [host, guest] | [host, guest, "rw"] if !host.is_empty() => (host, guest, false),
            [host, guest, "ro"] if !host.is_empty() => (host, guest, true),
            _ => return Err(invalid(format!("`{text}` is not a mount"))),
        };
        if !guest.starts_with('/') {
            return Err(invalid(format!("the path inside, `{guest}`, must start with `/`")));
        }
        let guest = paths::join(Path::new("/"), guest);
        if guest.parent().is_none() {
            return Err(Invalid::new("a mount cannot replace `/`").help("use `image` for that"));
        }
        Ok(Self { host: paths::parse(host)?, guest, read_only })
    }
}

/// Reads a size such as `2GiB` or `512MB` as bytes.
pub fn parse_size(text: &str) -> Result<u64, Invalid> {
    let has_unit = text.trim_end().ends_with(char::is_alphabetic);
    match text.parse::<bytesize::ByteSize>() {
        Ok(size) if has_unit && size.as_u64() > 0 => Ok(size.as_u64()),
        _ => Err(Invalid::new(format!("`{text}` is not a size"))
            .help("write a number above zero and a unit, such as `512MiB` or `2GiB`")),
    }
}

/// Reads a number of cores such as `2` or `0.5`.
pub fn parse_cpus(text: &str) -> Result<f64, Invalid> {
    text.parse().ok().filter(|cpus| (0.01..=65536.0).contains(cpus)).ok_or_else(|| {
        Invalid::new(format!("`{text}` is not a number of cores"))
            .help("write a number from 0.01 up, such as 2 or 0.5")
    })
}

fn parse_processes(text: &str) -> Result<u32, Invalid> {
    /// Linux has no more process ids than this.
    const MAX_PROCESSES: u32 = 1 << 22;
    text.parse().ok().filter(|count| (1..=MAX_PROCESSES).contains(count)).ok_or_else(|| {
        Invalid::new(format!("`{text}` is not a number of processes"))
            .help(format!("write a whole number from 1 to {MAX_PROCESSES}"))
    })
}
