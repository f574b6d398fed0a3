//! Entries, scratch folders and pruning, together.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use crate::tree::children;
use crate::{Claim, Entry, Error, Key, Pruned, Reuse, Staging, Store};

pub(crate) fn new_store() -> (TempDir, Store) {
    let home = TempDir::new().unwrap();
    let store = Store::at(home.path()).unwrap();
    (home, store)
}

/// All that the store holds of one kind, and in scratch folders.
pub(crate) fn leftovers(store: &Store, kind: &str) -> Vec<PathBuf> {
    [store.entries_dir().join(kind), store.scratch_dir()]
        .iter()
        .flat_map(|dir| children(dir).unwrap())
        .collect()
}

fn key(name: &str) -> Key {
    Key::builder(name).finish()
}

async fn stage(store: &Store, name: &str, reuse: Reuse, contents: &str) -> Staging {
    let Claim::Vacant(staging) = store.claim("test", key(name), reuse).await.unwrap() else {
        panic!("{name} is already built");
    };
    fs::write(staging.path().join("file"), contents).unwrap();
    staging
}

async fn build(store: &Store, name: &str, contents: &str) -> Entry {
    stage(store, name, Reuse::Never, contents).await.publish().await.unwrap()
}

fn contents(entry: &Entry) -> String {
    fs::read_to_string(entry.path().join("file")).unwrap()
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn folders_are_private_even_if_they_were_not() {
    let (home, store) = new_store();
    chmod(store.state_dir(), 0o2777);
    let store = Store::at(home.path()).unwrap();
    for folder in [store.cache_dir(), store.state_dir()] {
        assert_eq!(folder.metadata().unwrap().mode() & 0o7777, 0o700);
    }
}

#[tokio::test]
async fn builders_of_one_key_share_one_build() {
    let (_home, store) = new_store();
    let builds = AtomicU32::new(0);
    let ask = || {
        store.entry::<Error>("test", key("a"), async |staging| {
            tokio::task::yield_now().await;
            staging.write_note(&builds.fetch_add(1, Ordering::Relaxed))
        })
    };
    let (first, second) = tokio::try_join!(ask(), ask()).unwrap();
    assert_eq!(first.id(), second.id());
    assert_eq!(ask().await.unwrap().note::<u32>().unwrap(), 0);
    assert_eq!(builds.into_inner(), 1);
}

#[tokio::test]
async fn an_unfinished_build_is_invisible_and_leaves_nothing() {
    let (_home, store) = new_store();
    let staging = stage(&store, "a", Reuse::IfPresent, "half").await;
    assert!(store.get("test", key("a")).unwrap().is_none());
    drop(staging);
    let failed = store.entry("test", key("a"), async |_| Err(Error::NoHome)).await;
    assert!(matches!(failed, Err(Error::NoHome)));
    assert_eq!(leftovers(&store, "test"), [] as [PathBuf; 0]);
}

#[tokio::test]
async fn a_rebuild_leaves_the_old_build_to_its_users() {
    let (_home, store) = new_store();
    let old = build(&store, "a", "old").await;
    let staging = stage(&store, "a", Reuse::Never, "new").await;
    let promised = staging.final_path();
    let new = staging.publish().await.unwrap();
    assert_eq!(new.path(), promised);
    assert_ne!(new.id(), old.id());
    assert_eq!(contents(&store.reopen(old.path()).unwrap().unwrap()), "old");

    drop(old);
    assert_eq!(store.prune().unwrap().removed, 1);
    assert_eq!(contents(&store.get("test", key("a")).unwrap().unwrap()), "new");
}

#[test]
fn opening_sweeps_only_unowned_scratch_and_follows_no_link() {
    let (home, store) = new_store();
    let live = store.scratch().unwrap();
    let outside = home.path().join("outside");
    fs::create_dir_all(outside.join("kept")).unwrap();
    let stray = store.scratch_dir().join("stray");
    fs::create_dir_all(stray.join("read-only/work/deep")).unwrap();
    symlink(&outside, stray.join("read-only/link")).unwrap();
    chmod(&stray.join("read-only/work"), 0);
    chmod(&stray.join("read-only"), 0o555);

    Store::at(home.path()).unwrap();
    assert_eq!(leftovers(&store, "test"), [live.path()]);
    assert!(outside.join("kept").exists());
}

#[tokio::test]
async fn prune_spares_what_is_held_pinned_or_being_built() {
    let (_home, store) = new_store();
    let holder = store.state_dir().join("stopped");
    let held = build(&store, "held", "1").await;
    build(&store, "pinned", "2").await.pin(&holder).unwrap();
    build(&store, "unused", &"x".repeat(100_000)).await;
    let staging = stage(&store, "building", Reuse::IfPresent, "3").await;

    let Pruned { removed, kept, freed_bytes } = store.prune().unwrap();
    assert_eq!((removed, kept), (1, 2));
    assert!((100_000..200_000).contains(&freed_bytes), "{freed_bytes}");
    assert!(store.get("test", key("unused")).unwrap().is_none());
    assert_eq!(contents(&held), "1");
    assert_eq!(contents(&store.get("test", key("pinned")).unwrap().unwrap()), "2");
    assert_eq!(contents(&staging.publish().await.unwrap()), "3");

    drop(held);
    fs::remove_dir_all(&holder).unwrap();
    assert_eq!(store.prune().unwrap().removed, 3);
    assert_eq!(leftovers(&store, "test"), [] as [PathBuf; 0]);
}

#[tokio::test]
async fn unpinning_releases_one_holder_only() {
    let (_home, store) = new_store();
    let [first, second] = ["first", "second"].map(|name| store.state_dir().join(name));
    let entry = build(&store, "a", "").await;
    for holder in [&first, &first, &second] {
        entry.pin(holder).unwrap();
    }
    drop(entry);
    store.unpin(&first).unwrap();
    assert_eq!(store.prune().unwrap().kept, 1);
    store.unpin(&second).unwrap();
    assert_eq!(store.prune().unwrap().removed, 1);
}

#[tokio::test]
async fn an_entry_is_whole_however_prune_races_with_it() {
    let (_home, store) = new_store();
    let pruner = store.clone();
    let pruner = std::thread::spawn(move || (0..2000).try_for_each(|_| pruner.prune().map(drop)));
    while !pruner.is_finished() {
        let entry = store.mutable_folder("test", key("a")).await.unwrap();
        fs::write(entry.path().join("file"), "whole").unwrap();
        assert_eq!(contents(&entry), "whole");
    }
    pruner.join().unwrap().unwrap();
}
