//! Divides a view's plan between the host, which mounts what comes from its files, and the guest.

use std::fs;
use std::path::{Path, PathBuf};

use sandtest_wire::agent::{Attachment, Lower, Source, Step, ViewPlan};

use super::guest::HOST_FILES;
use crate::Error;

/// Holds the host's mounts, each under its name.
pub(super) const FOLDER: &str = "/run/exports";

/// One of a plan's mounts that the host makes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Share {
    pub name: String,
    /// Where the plan wanted it.
    pub target: PathBuf,
    /// Whether the host may change it meanwhile, and expects that to be seen.
    pub live: bool,
}

#[derive(Debug)]
pub(super) struct SplitPlan {
    pub shares: Vec<Share>,
    pub host: Vec<Step>,
    pub guest: ViewPlan,
}

/// `view` makes the shares' names unique. What is read-only in the `store` never changes.
pub(super) fn split(mut plan: ViewPlan, view: u64, store: &Path) -> Result<SplitPlan, Error> {
    let (mut shares, mut host) = (Vec::new(), vec![Attachment::new(FOLDER, Source::Memory(None))]);
    let mut rest = plan.steps.as_mut_slice();
    while let [step, later @ ..] = rest {
        rest = later;
        let Step::Mount(attachment) = step else { continue };
        let live = match &attachment.source {
            Source::Overlay(overlay) => {
                attachment.read_only |= overlay.upper.is_none();
                false
            }
            Source::Host(path) => {
                check_shareable(path)?;
                !(attachment.read_only && path.starts_with(store))
            }
            Source::Device(path) => return Err(cannot_share(path)),
            _ => continue,
        };
        let name = format!("{view}-{}-share", shares.len());
        let target = Path::new(FOLDER).join(&name);
        let covers = covers(attachment, &target, rest);
        let source =
            std::mem::replace(&mut attachment.source, Source::Host(Path::new(HOST_FILES).join(&name)));
        host.push(Attachment { read_only: attachment.read_only, ..Attachment::new(target, source) });
        host.extend(covers);
        shares.push(Share { name, target: attachment.target.clone(), live });
    }
    Ok(SplitPlan { shares, host: host.into_iter().map(Step::Mount).collect(), guest: plan })
}

fn check_shareable(path: &Path) -> Result<(), Error> {
    // A missing path is reported when it is mounted.
    let is_special = fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir());
    if is_special { Err(cannot_share(path)) } else { Ok(()) }
}

fn cannot_share(path: &Path) -> Error {
    Error::Backend(format!(
        "cannot show {} in a microVM: only files and folders can be mounted, not sockets, pipes or devices",
        path.display()
    ))
}

/// Blanks out, in the share at `share`, the host's files that `later` mounts lie over. The guest's own mounts
/// are not enough, since a compromised guest could unmount them.
fn covers(attachment: &Attachment, share: &Path, later: &[Step]) -> Vec<Attachment> {
    let folder = match &attachment.source {
        Source::Host(folder) => folder,
        Source::Overlay(overlay) => match overlay.lower.last() {
            Some(Lower::Folder(folder)) if overlay.public_only || *folder == attachment.target => folder,
            Some(Lower::Folder(folder)) if sandtest_store::is_copy_of(folder, &attachment.target) => folder,
            _ => return Vec::new(),
        },
        _ => return Vec::new(),
    };
    let Ok(folder) = fs::canonicalize(folder) else { return Vec::new() };
    let mut covers: Vec<Attachment> = Vec::new();
    for step in later {
        if let Step::Mount(above) = step
            && let Ok(relative) = above.target.strip_prefix(&attachment.target)
            && let (hidden, target) = (folder.join(relative), share.join(relative))
            // Through a link, the cover would land somewhere else.
            && hidden != folder && fs::canonicalize(&hidden).is_ok_and(|real| real == hidden)
            && !covers.iter().any(|cover| target.starts_with(&cover.target))
        {
            let blank = if hidden.is_dir() { Source::Memory(None) } else { Source::File(Vec::new()) };
            covers.push(Attachment { read_only: true, ..Attachment::new(target, blank) });
        }
    }
    covers
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(attachments: impl IntoIterator<Item = Attachment>) -> ViewPlan {
        ViewPlan { steps: attachments.into_iter().map(Step::Mount).collect(), ..ViewPlan::default() }
    }

    fn read_only(target: &str, source: Source) -> Attachment {
        Attachment { read_only: true, ..Attachment::new(target, source) }
    }

    #[test]
    fn the_host_enforces_what_is_read_only_and_what_is_hidden() {
        let folder = tempfile::tempdir().unwrap();
        let (project, store) = (folder.path().join("project"), folder.path().join("store"));
        fs::create_dir_all(project.join("keys/old")).unwrap();
        fs::write(project.join(".env"), "").unwrap();
        let local = [
            read_only("/p/.env", Source::File(Vec::new())),
            Attachment::new("/p/keys", Source::Memory(None)),
            Attachment::new("/p/keys/old", Source::Memory(None)),
            Attachment::new("/p/absent", Source::Shared("name".into())),
        ];
        let shared = |first: PathBuf, second: PathBuf| {
            let shared =
                [Attachment::new("/p", Source::Host(first)), read_only("/tools", Source::Host(second))];
            plan(shared.into_iter().chain(local.clone()))
        };
        let halves = split(shared(project.clone(), store.join("tools")), 7, &store).unwrap();
        assert_eq!(halves.guest, shared("/host/7-0-share".into(), "/host/7-1-share".into()));
        let on_host = plan([
            Attachment::new("/run/exports", Source::Memory(None)),
            Attachment::new("/run/exports/7-0-share", Source::Host(project)),
            read_only("/run/exports/7-0-share/.env", Source::File(Vec::new())),
            read_only("/run/exports/7-0-share/keys", Source::Memory(None)),
            read_only("/run/exports/7-1-share", Source::Host(store.join("tools"))),
        ]);
        assert_eq!(halves.host, on_host.steps);
        assert_eq!(Vec::from_iter(halves.shares.iter().map(|share| share.live)), [true, false]);
    }

    #[test]
    fn a_socket_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("app.sock");
        std::os::unix::net::UnixListener::bind(&socket).unwrap();
        let error =
            split(plan([Attachment::new("/s", Source::Host(socket))]), 0, Path::new("/store")).unwrap_err();
        assert!(error.to_string().contains("app.sock in a microVM"), "{error}");
    }
}
