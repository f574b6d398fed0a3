//! These use the real conda-forge.

use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::*;

fn new_store() -> (tempfile::TempDir, Store) {
    let home = tempfile::tempdir().unwrap();
    let store = Store::at(home.path()).unwrap();
    (home, store)
}

#[tokio::test]
async fn a_prefix_works_where_it_is_and_is_installed_once() {
    let (_home, store) = new_store();
    let updates = Arc::new(Mutex::new(Vec::new()));
    let heard = Arc::clone(&updates);
    let progress = Progress::callback(move |update| heard.lock().push(update));
    assert!(store.get(KIND, Request::new(&["ncurses=6"]).key()).unwrap().is_none());

    let prefix = install(&store, &["ncurses=6"], &progress).await.unwrap();
    // It prints the search path that is compiled into its library.
    let searched = Command::new(prefix.path().join("bin/infocmp")).arg("-D").env_clear().output().unwrap();
    let searched = String::from_utf8(searched.stdout).unwrap();
    assert!(searched.contains(prefix.path().join("share/terminfo").to_str().unwrap()), "{searched}");
    let (done, total) = updates.lock().last().unwrap().bytes.unwrap();
    assert!(done == total && total > 100_000, "{done} of {total}");

    updates.lock().clear();
    assert_eq!(install(&store, &[" ncurses=6", "ncurses=6"], &progress).await.unwrap().id(), prefix.id());
    assert_eq!(*updates.lock(), []);
}

#[tokio::test]
async fn what_does_not_exist_is_named_and_not_cached() {
    let (_home, store) = new_store();
    for (specs, expected) in [
        (&["ncurses", "ncursez"][..], "it has no package named `ncursez`"),
        (&["ncurses=99"], "no build matches `ncurses 99.*`; its newest versions are 6."),
    ] {
        let error = install(&store, specs, &Progress::silent()).await.unwrap_err();
        assert!(matches!(error, Error::Unsolvable { .. }) && error.to_string().contains(expected), "{error}");
    }
    for folder in [format!("entries/{KIND}"), "scratch".into()] {
        assert_eq!(children(&store.cache_dir().join(folder)).unwrap(), [] as [&Path; 0]);
    }
}

#[tokio::test]
async fn what_a_killed_run_was_unpacking_is_removed() {
    let folder = tempfile::tempdir().unwrap();
    let [stray, whole] = [".zlib-1-0a1B2c", "zlib-1-0"].map(|name| folder.path().join(name));
    for package in [&stray, &whole] {
        std::fs::create_dir_all(package.join("lib")).unwrap();
    }
    package_cache(folder.path()).await.unwrap();
    assert_eq!((stray.exists(), whole.exists()), (false, true));
}

#[test]
fn a_spec_names_one_package_of_conda_forge() {
    assert_eq!(parse("conda-forge::python=3.13").unwrap(), parse("python=3.13").unwrap());
    for text in
        ["", "py*", "python=", "python>=>3", "other::python", "https://example.com/noarch/a-1-0.conda"]
    {
        assert!(matches!(parse(text), Err(Error::InvalidSpec { .. })), "{text:?}: {:?}", parse(text));
    }
}
