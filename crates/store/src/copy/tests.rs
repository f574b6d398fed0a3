use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::Store;

fn setup() -> (TempDir, Store, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let (store, source) = (Store::at(&folder.path().join("store")).unwrap(), folder.path().join("project"));
    fs::create_dir_all(source.join("folder/empty")).unwrap();
    for name in ["same", "edited", "gone", "folder/file"] {
        fs::write(source.join(name), name).unwrap();
    }
    (folder, store, source)
}

/// Each entry's path, mode, and contents or target.
fn describe(root: &Path) -> Vec<String> {
    let describe = |entry: walkdir::DirEntry| {
        let (path, metadata) = (entry.path(), entry.metadata().unwrap());
        let file = metadata.is_file().then(|| (fs::read(path).unwrap(), metadata.modified().unwrap()));
        let name = path.strip_prefix(root).unwrap();
        format!("{name:?} {:o} {file:?} {:?}", metadata.mode(), fs::read_link(path).ok())
    };
    walkdir::WalkDir::new(root).sort_by_file_name().into_iter().map(Result::unwrap).map(describe).collect()
}

#[test]
fn every_kind_of_change_arrives_and_other_files_are_left_alone() {
    let (_folder, store, source) = setup();
    symlink("/etc", source.join("link")).unwrap();
    let copy = store.copy_of(&source, &|_| false).unwrap();
    assert_eq!(describe(&copy), describe(&source));
    let untouched = File::open(copy.join("same")).unwrap();

    // The size and the time of the last write stay as they were.
    let written = source.join("edited").metadata().unwrap().modified().unwrap();
    fs::write(source.join("edited"), "EDITED").unwrap();
    File::open(source.join("edited")).unwrap().set_modified(written).unwrap();
    fs::set_permissions(source.join("same"), Permissions::from_mode(0o755)).unwrap();
    fs::remove_file(source.join("gone")).unwrap();
    fs::remove_file(source.join("link")).unwrap();
    fs::rename(source.join("folder"), source.join("link")).unwrap();
    fs::write(source.join("folder"), "now a file").unwrap();

    assert_eq!(store.copy_of(&source, &|_| false).unwrap(), copy);
    assert_eq!(describe(&copy), describe(&source));
    assert_eq!(untouched.metadata().unwrap().nlink(), 1);
    assert!(super::is_copy_of(&copy, &source) && !super::is_copy_of(&copy, &source.join("link")));
}

#[test]
fn what_is_covered_is_not_copied() {
    let (_folder, store, source) = setup();
    let copy = store.copy_of(&source, &|path| path == Path::new("folder")).unwrap();
    assert!(copy.join("same").exists() && !copy.join("folder").exists());
    store.copy_of(&source, &|_| false).unwrap();
    assert_eq!(describe(&copy), describe(&source));
}

#[test]
fn prune_spares_a_copy_while_it_is_in_use() {
    let (_folder, store, source) = setup();
    let copy = store.copy_of(&source, &|_| false).unwrap();
    assert_eq!((store.prune().unwrap().kept, copy.exists()), (1, true));
    super::IN_USE.lock().remove(copy.parent().unwrap()).unwrap().unlock().unwrap();
    assert_eq!((store.prune().unwrap().removed, copy.exists()), (1, false));
}
