//! Applies a call's sandbox policy to its file access.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandtest_sandbox::{FileKind, Files, View};
use serde::Deserialize;

use super::checkout::{Change, Checkout};
use crate::peer::Peer;
use crate::policy::{Access, Confinement, Policy, Purpose, Rules, resolve};
use crate::rpc::{Error, Location, Result};
use crate::state::ServerState;

/// The params of a call that needs no more than a path.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Target {
    pub path: Location,
    pub follow_symlinks: Option<bool>,
    pub sandbox: Option<Policy>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Read,
    Change,
    Remove,
}

pub(super) struct Scope {
    server: Arc<ServerState>,
    base: View,
    rules: Rules,
}

impl Scope {
    /// Runs `work` on a view of the files that is restricted by `policy`.
    pub async fn with<T>(
        peer: &Peer,
        policy: Option<&Policy>,
        intent: Intent,
        work: impl AsyncFnOnce(Self, Files) -> Result<T>,
    ) -> Result<T> {
        let (server, (base, files)) = (&peer.server, peer.server.view().await?);
        let rules = Rules::of(policy, &server.stack, &files).await?;
        let is_unrestricted =
            if intent == Intent::Read { rules.allow_all_reading() } else { rules.allow_everything() };
        let confinement = if is_unrestricted {
            None
        } else {
            Some(Confinement::new(&server.stack, &server.placeholders, &base, &rules, Purpose::Files).await?)
        };
        let files = confinement.as_ref().map_or(files, |confinement| confinement.view().files());
        let outcome = work(Self { server: server.clone(), base, rules }, files).await;
        if let Some(confinement) = confinement {
            confinement.end(&server.placeholders).await?;
        }
        outcome
    }

    /// The path that `location` names, if the call may use it.
    pub async fn admit(&self, location: &Location, follow_symlinks: Option<bool>) -> Result<PathBuf> {
        let path = location.path()?;
        if follow_symlinks == Some(false) {
            self.refuse_links(&self.server.environment.without_workspace_link(&path)).await?;
        }
        // The confined view shows a denied path as empty. Return an error, so that the client does not take
        // it for really empty.
        if !self.rules.allow_all_reading() && self.is_denied(&path).await? {
            return Err(Error::refused(format_args!("the sandbox policy denies {}", path.display())));
        }
        Ok(path)
    }

    /// Fails if the change would not reach the checkout.
    pub async fn check(&self, path: &Path, change: Change<'_>) -> Result<()> {
        match Checkout::of(&self.server, self.base.files()).await? {
            Some(checkout) => checkout.check(path, change).await,
            None => Ok(()),
        }
    }

    async fn is_denied(&self, path: &Path) -> Result<bool> {
        Ok(self.rules.access(&resolve(&self.base.files(), path).await?) == Access::Deny)
    }

    async fn refuse_links(&self, path: &Path) -> Result<()> {
        let files = self.base.files();
        for step in path.ancestors() {
            // A failed `stat` is ignored here, because the operation itself will report the error.
            if files.stat_link(step).await.is_ok_and(|found| found.kind == FileKind::Symlink) {
                return Err(Error::refused(format_args!(
                    "{} is a link, and followSymlinks is false",
                    step.display()
                )));
            }
        }
        Ok(())
    }
}

impl Target {
    /// Runs `work` on the path, under the call's policy.
    pub(super) async fn with<T>(
        &self,
        peer: &Peer,
        intent: Intent,
        work: impl AsyncFnOnce(Files, PathBuf) -> Result<T>,
    ) -> Result<T> {
        Scope::with(peer, self.sandbox.as_ref(), intent, async |scope, files| {
            let path = scope.admit(&self.path, self.follow_symlinks).await?;
            match intent {
                Intent::Read => {}
                Intent::Change => scope.check(&path, Change::Write).await?,
                Intent::Remove => scope.check(&path, Change::Remove).await?,
            }
            work(files, path).await
        })
        .await
    }
}
