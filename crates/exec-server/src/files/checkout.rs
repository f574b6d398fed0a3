//! Refuses a change to the project that would not reach the checkout, because the client would assume that it
//! was saved.

use std::path::{Path, PathBuf};

use sandtest_sandbox::{FileKind, Files};

use crate::policy::resolve;
use crate::rpc::{Error, Result};
use crate::state::{Edits, ServerState};

/// The kernel's limit.
const MAX_LINKS: usize = 40;

/// The project's layout at the time of one call.
pub(super) struct Checkout<'a> {
    server: &'a ServerState,
    files: Files,
    root: &'a Path,
    /// The paths in the project whose changes stay in the sandbox.
    private: Vec<PathBuf>,
}

/// What a call is about to do at a path.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Write,
    Remove,
    CopyFrom(&'a Path),
}

impl<'a> Checkout<'a> {
    /// `None` if no edit is meant to reach a checkout.
    pub async fn of(server: &'a ServerState, files: Files) -> Result<Option<Self>> {
        match (&server.stack.info().root, server.edits) {
            (Some(root), Edits::ReachCheckout) => {
                Ok(Some(Self { server, files, root, private: server.stack.private_paths().await? }))
            }
            _ => Ok(None),
        }
    }

    pub async fn check(&self, path: &Path, change: Change<'_>) -> Result<()> {
        match change {
            Change::Write => self.check_destination(path, &self.follow(path).await?),
            Change::Remove => self.check_removal(path).await,
            Change::CopyFrom(source) => self.check_copy(source, path).await,
        }
    }

    /// A removal affects a link itself and not its target, and it affects everything inside a folder.
    async fn check_removal(&self, path: &Path) -> Result<()> {
        let real = match path.parent().zip(path.file_name()) {
            Some((folder, name)) => self.follow(folder).await?.join(name),
            None => self.follow(path).await?,
        };
        self.check_destination(path, &real)?;
        match self.private.iter().find(|private| private.starts_with(&real)) {
            Some(private) => Err(self.refusal(path, private)),
            None => Ok(()),
        }
    }

    /// Copying a folder merges it into an existing one, which may hold private folders or links to them.
    async fn check_copy(&self, source: &Path, destination: &Path) -> Result<()> {
        let is_folder = |found: sandtest_sandbox::Metadata| found.kind == FileKind::Directory;
        let mut pending = vec![(source.to_owned(), destination.to_owned())];
        while let Some((from, to)) = pending.pop() {
            self.check_destination(&to, &self.follow(&to).await?)?;
            if self.files.stat_link(&from).await.is_ok_and(is_folder)
                && self.files.stat(&to).await.is_ok_and(is_folder)
            {
                let entries = self.files.list(&from).await?;
                pending.extend(entries.iter().map(|entry| (from.join(&entry.name), to.join(&entry.name))));
            }
        }
        Ok(())
    }

    /// Where a write to `path` lands, also through a link to a file that does not exist yet.
    async fn follow(&self, path: &Path) -> Result<PathBuf> {
        let mut real = path.to_owned();
        for _ in 0..MAX_LINKS {
            if let Ok(existing) = self.files.canonicalize(&real).await {
                return Ok(existing);
            }
            real = resolve(&self.files, &real).await?;
            let Ok(target) = self.files.read_link(&real).await else { break };
            real.pop();
            real.push(target);
        }
        Ok(real)
    }

    fn check_destination(&self, path: &Path, real: &Path) -> Result<()> {
        if let Some(private) = self.private.iter().find(|private| real.starts_with(private)) {
            return Err(self.refusal(path, private));
        }
        if self.server.environment.without_workspace_link(path).starts_with(self.root)
            && !real.starts_with(self.root)
        {
            let (path, real) = (path.display(), real.display());
            return Err(Error::refused(format_args!(
                "a change to {path} would not reach the checkout, since a link leads from there to {real}"
            )));
        }
        Ok(())
    }

    fn refusal(&self, path: &Path, private: &Path) -> Error {
        let why = match private.strip_prefix(self.root) {
            Ok(inside) if !inside.as_os_str().is_empty() => format!(
                "{} is hidden, a cache or made by set-up, and exists only in the sandbox; choose another path",
                inside.display()
            ),
            _ => "this stack keeps its writes; start it with `writes = \"shared\"` under [sandbox], or with \
                  `writes = \"private\"` for edits that are meant to stay inside"
                .to_owned(),
        };
        Error::refused(format_args!("a change to {} would not reach the checkout: {why}", path.display()))
    }
}
