//! The part of a plan that comes from the image.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandtest_store::images;
use sandtest_wire::agent::{Attachment, Context, Entry, Lower, NAME_SERVER, Overlay, Source, User};

use super::Planner;
use crate::image::ImageFiles;
use crate::image::host::{SYSTEM_FOLDERS, is_system};
use crate::layout::Part;
use crate::{Error, Image, Writes};

const NAME_SERVICES: &str = "passwd: files\ngroup: files\nhosts: files dns\n";
/// apt checks that it really gave up root, which it cannot with one mapped id.
const APT_SETTINGS: (&str, &str) = ("/etc/apt/apt.conf.d/99sandtest", "APT::Sandbox::User \"root\";\n");

impl Planner<'_> {
    pub(super) fn system(&mut self, image: &Image, writes: &Writes, hostname: &str) -> Result<(), Error> {
        // This layer lies lowest, so it only supplies what the image lacks.
        let mut skeleton = Vec::from(
            [
                ("tmp", 0o1777),
                ("proc", 0o555),
                ("sys", 0o555),
                ("dev", 0o755),
                ("run", 0o755),
                ("var/tmp", 0o1777),
            ]
            .map(|(folder, mode)| (PathBuf::from(folder), Entry::Folder(mode))),
        );
        for folder in [&image.home, image.workdir()] {
            skeleton.extend(folder.strip_prefix("/").map(|folder| (folder.to_owned(), Entry::Folder(0o755))));
        }
        match &image.files {
            ImageFiles::Host { toolchains } => {
                skeleton.push(("var/run".into(), Entry::Link("/run".into())));
                self.attach("/", self.layered(&Part::Root, vec![Lower::Generated(skeleton)], writes)?);
                self.host_folders(image, toolchains, writes)?;
            }
            ImageFiles::Layers(layers) => {
                let bottom =
                    layers.iter().rev().cloned().map(Lower::Folder).chain([Lower::Generated(skeleton)]);
                self.attach("/", self.layered(&Part::Root, bottom.collect(), writes)?);
                if layers.iter().any(|layer| layer.join("etc/apt").is_dir()) {
                    self.put(Path::new(APT_SETTINGS.0), Entry::Text(APT_SETTINGS.1.to_owned()));
                }
            }
        }
        for (path, text) in [
            ("/etc/hostname", format!("{hostname}\n")),
            (
                "/etc/hosts",
                format!("127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.0.1 {hostname}\n"),
            ),
            ("/etc/resolv.conf", format!("nameserver {NAME_SERVER}\n")),
            ("/etc/nsswitch.conf", NAME_SERVICES.to_owned()),
        ] {
            self.replace(path, Entry::Text(text));
        }
        self.attach("/proc", Source::Proc);
        self.attach("/dev", Source::Dev);
        self.attach("/sys", Source::Sys);
        Ok(())
    }

    fn host_folders(&mut self, image: &Image, toolchains: &[PathBuf], writes: &Writes) -> Result<(), Error> {
        for folder in SYSTEM_FOLDERS {
            self.show_read_only(Path::new(folder))?;
        }
        if is_system(&image.home) && image.home.is_dir() {
            self.attach(&image.home, self.layered(&Part::At(&image.home), Vec::new(), writes)?);
        }
        for folder in toolchains {
            if !folder.is_dir() || self.mount_inside(folder).is_some() {
                self.show_read_only(folder)?;
            } else {
                self.attach(
                    folder,
                    self.layered(&Part::At(folder), vec![Lower::Folder(folder.clone())], writes)?,
                );
            }
        }
        self.add_missing_accounts(image)
    }

    /// A directory service may know the caller, but it cannot be asked from inside. A small container may lack
    /// `nobody`, whom Postgres runs as and looks up.
    fn add_missing_accounts(&mut self, image: &Image) -> Result<(), Error> {
        let listed = fs::read_to_string("/etc/passwd").unwrap_or_default();
        let mut users = listed.clone();
        for (name, user, home) in
            [("tester", image.user(), &*image.home), ("nobody", User::NOBODY, Path::new("/"))]
        {
            if images::User::look_up(&user.uid.to_string(), &users, "")?.name.is_none() {
                let row = format!("{name}:x:{}:{}::{}:/bin/sh", user.uid, user.gid, home.display());
                users = format!("{}\n{row}\n", users.trim_end());
            }
        }
        if users != listed {
            self.replace("/etc/passwd", Entry::Text(users));
        }
        Ok(())
    }

    /// Shows a host path through an overlay, because a bind would leave its Unix sockets reachable.
    fn show_read_only(&mut self, path: &Path) -> Result<(), Error> {
        let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
        let reading = || format!("read {}", path.display());
        if metadata.is_symlink() {
            self.put(path, Entry::Link(fs::read_link(path).context(reading())?));
        } else if metadata.mode() & 0o005 == 0 || path.to_str().is_none() {
            // A path that is not world-readable, or not UTF-8, is left out.
        } else if metadata.is_file() && metadata.mode() & 0o004 != 0 {
            self.attachments
                .push(Attachment { read_only: true, ..Attachment::new(path, Source::Host(path.into())) });
        } else if metadata.is_dir() && self.mount_inside(path).is_none() {
            let lower = vec![Lower::Generated(Vec::new()), Lower::Folder(path.to_owned())];
            self.attach(path, Source::Overlay(Overlay { lower, upper: None, public_only: true }));
        } else if metadata.is_dir() {
            // The kernel refuses a layer with a mount inside, as a container's /etc has.
            let entries = fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let mut entries = Vec::from_iter(entries.context(reading())?.iter().map(fs::DirEntry::path));
            if is_plain_and_large(path, &entries) {
                let whole = Attachment::new(path, Source::Host(path.into()));
                self.attachments.push(Attachment { read_only: true, ..whole });
                entries.retain(|entry| entry.is_dir() && !entry.is_symlink());
            }
            entries.iter().try_for_each(|entry| self.show_read_only(entry))?;
        }
        Ok(())
    }

    /// Like `put`, for a path that may have a mount of its own.
    fn replace(&mut self, path: &str, entry: Entry) {
        self.attachments.retain(|attachment| attachment.target != Path::new(path));
        self.put(Path::new(path), entry);
    }
}

/// Whether one bind may stand for the many files of a folder such as `/usr/bin`, into which NVIDIA's container
/// runtime mounts its programs. It may if the folder has no socket, and nothing that would be left out.
fn is_plain_and_large(folder: &Path, entries: &[PathBuf]) -> bool {
    const MANY: usize = 100;
    let is_public = |entry: &PathBuf| {
        fs::symlink_metadata(entry).is_ok_and(|it| {
            let public = if it.is_dir() { 0o005 } else { 0o004 };
            (it.is_file() || it.is_dir() || it.is_symlink()) && it.mode() & public == public
        }) && entry.to_str().is_some()
    };
    let files = || entries.iter().filter(|entry| !entry.is_dir());
    folder.starts_with("/usr") && files().count() > MANY && entries.iter().all(is_public)
}
