//! The crate's entry point: loads files into checked data.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::Environment;
use crate::node::{Node, Result};
use crate::openapi::Document;
use crate::syntax::{dotenv, toml, yaml};
use crate::{
    Config, Decoded, Diagnostic, Diagnostics, Flaw, Source, Span, StubTemplate, limits, paths, redact, stub,
};

/// Reads the start of a file, up to the given number of bytes.
type ReadStart<'a> = dyn Fn(&Path, u64) -> io::Result<Vec<u8>> + Send + Sync + 'a;

/// Reads a project's files through a function that the caller provides.
pub struct Loader<'a> {
    cwd: PathBuf,
    read: Box<ReadStart<'a>>,
}

impl<'a> Loader<'a> {
    /// Relative paths start from `cwd`, and messages show paths from there. For the real file
    /// system, `open` is `|path| File::open(path)`.
    pub fn new<R: Read>(
        cwd: impl Into<PathBuf>,
        open: impl Fn(&Path) -> io::Result<R> + Send + Sync + 'a,
    ) -> Self {
        Self { cwd: cwd.into(), read: Box::new(move |path, limit| read_start(open(path)?, limit)) }
    }

    /// Makes `text` stand in for the file at `path`, which is absolute.
    #[must_use]
    pub fn with_text(self, path: &'a Path, text: &'a str) -> Self {
        let read = move |asked: &Path, limit| {
            if asked == path { read_start(text.as_bytes(), limit) } else { (self.read)(asked, limit) }
        };
        Self { cwd: self.cwd, read: Box::new(read) }
    }

    /// Loads a `sandtest.toml`.
    pub fn config(&self, path: &Path) -> Result<Config, Diagnostics> {
        Config::read(&toml::parse(&self.source_within(limits::CONFIG_BYTES, path, &Span::NONE)?)?)
    }

    /// Loads a file of stubs: a list of them, alone or under the key `stubs`.
    pub fn stubs(&self, path: &Path, config: &Config) -> Result<Vec<StubTemplate>, Diagnostics> {
        let (stubs, files) = stub::read_file(&self.yaml(path, &config.locate("network.stubs"))?, config)?;
        let mut errors = Diagnostics::default();
        for file in files {
            errors.keep(self.check_readable(&file, &file.span));
        }
        errors.or_ok(stubs)
    }

    /// Loads the `env_file` of one of `config`'s services. A `$` in it is plain text.
    ///
    /// The credentials in it are [redacted](crate::redact) from here on.
    pub fn env_file(&self, path: &Path, config: &Config) -> Result<Environment, Diagnostics> {
        let owner = config.services.iter().find(|(_, service)| service.env_file.as_deref() == Some(path));
        let named_at = owner.map(|(name, _)| config.locate(&format!("services.{name}.env_file")));
        let source = self.source(path, &named_at.unwrap_or_default())?;
        let variables = dotenv::parse(&source).inspect_err(|_| {
            source.text().lines().for_each(|line| redact::register_dotenv_line(config, line));
        })?;
        variables.iter().for_each(|(name, value)| redact::register_from_file(config, name, value));
        Ok(variables)
    }

    /// Loads an OpenAPI document and the files that it refers to.
    pub fn openapi(&self, path: &Path, named_at: &Span) -> Result<Document, Diagnostics> {
        Document::load(&self.source(path, named_at)?, self)
    }

    /// Reads and decodes any text file. If it cannot be read, the error points to `named_at`.
    pub fn source(&self, path: &Path, named_at: &Span) -> Result<Arc<Source>> {
        self.source_within(limits::FILE_BYTES, path, named_at)
    }

    fn source_within(&self, limit: usize, path: &Path, named_at: &Span) -> Result<Arc<Source>> {
        let path = paths::join(&self.cwd, path);
        let name = self.name(&path);
        let bytes = self.read(&path, limit as u64 + 1, named_at)?;
        if bytes.len() > limit {
            let message = format!("{name} is larger than {} MiB", limit >> 20);
            return Err(Diagnostic::new(message, named_at.clone()).help("split it into several files"));
        }
        let decoded = Decoded::new(&bytes).with_line_feeds();
        let Some(Flaw { offset, problem, .. }) = decoded.flaw() else {
            return Ok(Source::new(path, name, decoded.text));
        };
        let shown = format!("{}{}", &decoded.text[..offset], char::REPLACEMENT_CHARACTER);
        Err(problem.at(&Source::new(path, name, shown).span(offset..usize::MAX)))
    }

    /// Reads a YAML file into a tree. If it cannot be read, the error points to `named_at`.
    pub fn yaml(&self, path: &Path, named_at: &Span) -> Result<Node> {
        yaml::parse(&self.source(path, named_at)?)
    }

    /// Fails, pointing to `named_at`, unless the file can be read.
    pub fn check_readable(&self, path: &Path, named_at: &Span) -> Result<()> {
        self.read(path, 1, named_at).map(drop)
    }

    fn read(&self, path: &Path, limit: u64, named_at: &Span) -> Result<Vec<u8>> {
        (self.read)(path, limit).map_err(|error| {
            let message = match error.kind() {
                io::ErrorKind::NotFound => format!("{} does not exist", self.name(path)),
                _ => format!("cannot read {}: {error}", self.name(path)),
            };
            let error = Diagnostic::new(message, named_at.clone());
            if named_at.file().is_some() {
                error.help("a path starts from the folder of the file that names it")
            } else {
                error
            }
        })
    }

    /// `path` as messages show it.
    pub fn name(&self, path: &Path) -> String {
        paths::relative(path, &self.cwd).display().to_string()
    }
}

fn read_start(file: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).map(|_| bytes)
}
