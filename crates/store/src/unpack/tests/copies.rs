use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;

use super::{Site, archive, mounted};
use crate::unpack::extract;

#[test]
fn a_copy_merges_folders_and_replaces_files() {
    let site = Site::new();
    let into = site.folder();
    extract(archive(&["d/ 555", "d/a=1 444", "d/kept=1", "l->../outside/secret"]).as_slice(), &into).unwrap();
    extract(archive(&["d/ 555", "d/a=2", "d/b=>d/a", "l=2", ".wh.d=2"]).as_slice(), &into).unwrap();
    assert_eq!(mounted(&[&into]), [".wh.d=2", "d/ 555", "d/a=2", "d/b=2", "d/kept=1", "l=2"]);
    assert_eq!(fs::read_to_string(site.outside().join("secret")).unwrap(), "secret");
}

#[test]
fn a_copy_goes_through_no_link_and_destroys_no_folder() {
    let site = Site::new();
    let (into, before) = (site.folder(), site.outside_stamps());
    symlink(site.outside(), into.join("old")).unwrap();
    fs::create_dir(into.join("d")).unwrap();
    fs::write(into.join("d/mine"), "").unwrap();
    for (members, expected) in [
        (&["old/secret=x"][..], "is a file or link, not a folder"),
        (&["new->../outside", "new/x"], "is a file or link, not a folder"),
        (&["old/ 700"], "a file or link is in the way"),
        (&["d=x"], "a folder is in the way"),
        (&["x=>d/mine"], "which is not in the archive"),
        (&["d/../../outside/x"], "has a `..` in it"),
    ] {
        let error = extract(archive(members).as_slice(), &into).unwrap_err().to_string();
        assert!(error.contains(expected), "{members:?}: {error}");
    }
    assert!(into.join("d/mine").exists());
    assert_eq!(site.outside_stamps(), before);
}

#[test]
fn a_broken_archive_is_an_error() {
    let site = Site::new();
    let whole = archive(&[format!("a={}", "x".repeat(2000))]);
    let fails = |archive: &mut dyn Read| extract(archive, &site.folder()).unwrap_err().to_string();
    assert_eq!(fails(&mut &whole[..1000]), r#"cannot unpack "a": the archive ends in the middle of it"#);
    assert!(fails(&mut &whole[..100]).starts_with("cannot read the archive"));
    assert!(fails(&mut &whole[600..]).starts_with("cannot read the archive"));

    let mut endless_name = tar::Header::new_gnu();
    endless_name.set_entry_type(tar::EntryType::GNULongName);
    endless_name.set_size(1 << 32);
    endless_name.set_cksum();
    let error = fails(&mut endless_name.as_bytes().chain(std::io::repeat(b'x')));
    assert_eq!(error, "cannot read the archive: a header is too large");
}
