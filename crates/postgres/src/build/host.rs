//! The host's own installations, found without running anything.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandtest_spec::config::Postgres;
use sandtest_store::Key;

use super::Build;

/// The folders of programs and of shared files: Debian's, those of the RPMs from postgresql.org,
/// Fedora's, Arch's, and a build from source's. `{}` is the major version.
const LAYOUTS: &[(&str, &str)] = &[
    ("/usr/lib/postgresql/{}/bin", "/usr/share/postgresql/{}"),
    ("/usr/pgsql-{}/bin", "/usr/pgsql-{}/share"),
    ("/usr/bin", "/usr/share/pgsql"),
    ("/usr/bin", "/usr/share/postgresql"),
    ("/usr/local/pgsql/bin", "/usr/local/pgsql/share"),
];

/// Newest first.
pub(super) fn builds() -> impl Iterator<Item = Build> {
    Postgres::VERSIONS.rev().flat_map(|version| {
        let folder = move |layout: &str| PathBuf::from(layout.replace("{}", &version.to_string()));
        LAYOUTS.iter().filter_map(move |(bin, share)| examine(version, folder(bin), &folder(share)))
    })
}

fn examine(version: u32, bin: PathBuf, share: &Path) -> Option<Build> {
    let mut first_line = String::new();
    BufReader::new(File::open(share.join("postgres.bki")).ok()?).read_line(&mut first_line).ok()?;
    if first_line.trim_end() != format!("# PostgreSQL {version}") {
        return None;
    }
    // Upgrading a package replaces these files, which changes the key. `ld.so.cache` covers ICU and libc.
    let extensions = share.join("extension");
    let mut key = Key::builder("host's postgres 1");
    for path in [bin.join("postgres"), bin.join("initdb"), bin.join("psql"), extensions.clone()] {
        key.add_path(&path).add(stamp(&path)?);
    }
    key.add(stamp(Path::new("/etc/ld.so.cache")).unwrap_or_default());
    Some(Build { version, bin, extensions, prefix: None, key: key.finish() })
}

fn stamp(path: &Path) -> Option<String> {
    let file = fs::metadata(path).ok()?;
    Some(format!("{} {} {} {}", file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
