//! Writing, creating, removing and copying.

use sandtest_sandbox::FileKind;
use serde::Deserialize;

use super::checkout::Change;
use super::scope::{Intent, Scope, Target};
use crate::peer::Peer;
use crate::policy::Policy;
use crate::rpc::{Done, Encoded, Error, Location, Result};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Write {
    #[serde(flatten)]
    target: Target,
    data_base64: Encoded,
}

pub(crate) async fn write(peer: &Peer, Write { target, data_base64 }: Write) -> Result<Done> {
    let contents = data_base64.or(Error::refused)?;
    target.with(peer, Intent::Change, async |files, path| Ok(files.write(path, &contents).await?)).await?;
    Ok(Done {})
}

#[derive(Deserialize)]
pub(crate) struct CreateDirectory {
    #[serde(flatten)]
    target: Target,
    recursive: Option<bool>,
}

pub(crate) async fn create_directory(peer: &Peer, params: CreateDirectory) -> Result<Done> {
    let CreateDirectory { target, recursive } = params;
    let created = target.with(peer, Intent::Change, async |files, path| match recursive {
        Some(false) => Ok(files.create_dir(path).await?),
        _ => Ok(files.create_dir_all(path).await?),
    });
    created.await?;
    Ok(Done {})
}

#[derive(Deserialize)]
pub(crate) struct Remove {
    #[serde(flatten)]
    target: Target,
    recursive: Option<bool>,
    force: Option<bool>,
}

pub(crate) async fn remove(peer: &Peer, Remove { target, recursive, force }: Remove) -> Result<Done> {
    let removed = target.with(peer, Intent::Remove, async |files, path| match recursive {
        Some(false) => Ok(files.remove(path).await?),
        _ => Ok(files.remove_all(path).await?),
    });
    match removed.await {
        Err(error) if force == Some(false) || !error.is_not_found() => Err(error),
        _ => Ok(Done {}),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CopyParams {
    source_path: Location,
    destination_path: Location,
    recursive: bool,
    sandbox: Option<Policy>,
}

pub(crate) async fn copy(peer: &Peer, params: CopyParams) -> Result<Done> {
    Scope::with(peer, params.sandbox.as_ref(), Intent::Change, async |scope, files| {
        let source = scope.admit(&params.source_path, None).await?;
        let destination = scope.admit(&params.destination_path, None).await?;
        if !params.recursive && files.stat_link(&source).await?.kind == FileKind::Directory {
            return Err(Error::refused(format_args!(
                "{} is a folder, and recursive is false",
                source.display()
            )));
        }
        scope.check(&destination, Change::CopyFrom(&source)).await?;
        files.copy(source, destination).await?;
        Ok(Done {})
    })
    .await
}
