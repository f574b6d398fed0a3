use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{MODIFIED, Site, archive, assert_stacks_to, mounted, paths};

#[track_caller]
fn check(layers: &[&[&str]], expected: &[&str]) {
    assert_stacks_to(&layers.iter().map(|layer| archive(layer)).collect::<Vec<_>>(), expected);
}

#[test]
fn whiteouts_hide_files_and_folders_and_never_show() {
    check(
        &[
            &["a=1", "d/x=1", "keep=1"],
            &["b=2"],
            &[".wh.a", ".wh.b", ".wh.d", "new/", "new/.wh.x", "gone/.wh.x"],
        ],
        &["keep=1", "new/"],
    );
}

#[test]
fn a_whiteout_spares_its_own_layer_in_either_order() {
    let below: &[&str] = &["a=1", "d/old=1"];
    for layer in [&[".wh.a", "a=2", ".wh.d", "d/new=2"], &["a=2", ".wh.a", "d/new=2", ".wh.d"]] {
        check(&[below, layer], &["a=2", "d/", "d/new=2"]);
    }
}

#[test]
fn an_opaque_folder_hides_all_below_wherever_its_marker_comes() {
    let below: [&[&str]; 2] = [&["d/a=1", "d/sub/b=1", "e=1"], &["d/c=2", "d/sub/.wh.b"]];
    for layer in [&["d/.wh..wh..opq", "d/sub/new=3"], &["d/sub/new=3", "d/.wh..wh..opq"]] {
        check(&[below[0], below[1], layer], &["d/", "d/sub/", "d/sub/new=3", "e=1"]);
    }
    check(&[below[0], &["d/new=2", ".wh..wh..opq", ".wh..wh.plnk/1"]], &["d/", "d/new=2"]);
}

#[test]
fn a_folder_made_again_does_not_bring_back_its_old_files() {
    check(&[&["d/old=1", "e/old=1"], &[".wh.d", "e=2"], &["d/new=3", "e/"]], &["d/", "d/new=3", "e/"]);
}

#[test]
fn a_hard_link_replaces_a_path_and_may_lead_to_a_lower_layer() {
    check(
        &[&["low=1 000", "d/x=1"], &["new=2", "f=2", "f=>new", "d=>low", "new=>new", "low=>low"], &["new=3"]],
        &["d=1 0", "f=2", "low=1 0", "new=3"],
    );
}

#[test]
fn rewriting_a_hard_link_leaves_the_shared_lower_layer_alone() {
    check(&[&["a=1"], &["b=>a 600", "b=2"]], &["a=1", "b=2"]);
}

#[test]
fn closed_files_and_folders_are_filled_and_stacked_on() {
    check(
        &[
            &["ro/ 555", "ro/shadow=1 000", "ro/old=1", "shut/ 000", "shut/in/ 000", "shut/in/a=1"],
            &["ro/new=2 444", "ro/.wh.old"],
            &["shut/in/.wh..wh..opq", "ro/new=3"],
        ],
        &["ro/ 555", "ro/new=3", "ro/shadow=1 0", "shut/ 500", "shut/in/ 500"],
    );
}

#[test]
fn implicit_folders_keep_their_modes_and_follow_links_below() {
    check(
        &[
            &["tmp/ 1777", "usr/lib/old=1", "lib->usr/lib", "var/run->/run", "up->../../usr", "was->usr"],
            &["tmp/a=2", "lib/b=2", "var/run/c=2", "up/d=2", "lib/.wh.old", "was/", "was/e=2", "link=>lib/b"],
        ],
        &[
            "lib->usr/lib",
            "link=2",
            "run/",
            "run/c=2",
            "tmp/ 1777",
            "tmp/a=2",
            "up->../../usr",
            "usr/",
            "usr/d=2",
            "usr/lib/",
            "usr/lib/b=2",
            "var/",
            "var/run->/run",
            "was/",
            "was/e=2",
        ],
    );
}

#[test]
fn setuid_bits_are_dropped_and_a_device_leaves_only_a_gap() {
    check(&[&["./", "a=1", "/su=1 6755"], &["a!", "b!", "pipe|"]], &["pipe|", "su=1"]);
}

#[test]
fn a_hard_link_to_a_device_is_dropped_with_it() {
    check(&[&["c=1"], &["a!", "b=>a", "c=>b", "a=2", "d=>a"]], &["a=2", "d=2"]);
}

#[test]
fn a_layer_may_lack_its_last_padding_but_none_of_its_data() {
    let cut = |length: usize| [archive(&["a=12"])[..length].to_vec()];
    assert_stacks_to(&cut(514), &["a=12"]);
    assert!(Site::new().stack(cut(513).chunks(1)).is_err());
}

#[test]
fn times_are_kept() {
    let site = Site::new();
    let folders = site.stack([archive(&["d/", "d/a", "d/l->a"]), archive(&["d/b"])].chunks(1)).unwrap();
    for (layer, path) in [(0, "d"), (0, "d/a"), (0, "d/l"), (1, "d")] {
        let modified = fs::symlink_metadata(folders[layer].join(path)).unwrap().mtime();
        assert_eq!(modified, MODIFIED.cast_signed(), "{path} in layer {layer}");
    }
}

#[test]
fn links_to_the_host_lead_into_the_image() {
    let site = Site::new();
    let before = site.outside_stamps();
    let layers = [
        archive(&["out->../outside", "secret->../outside/secret"]),
        archive(&["out/secret=mine", "out/.wh..wh..opq", "secret=mine"]),
    ];
    let folders = site.stack(layers.chunks(1)).unwrap();
    assert_eq!(
        mounted(&paths(&folders)),
        ["out->../outside", "outside/", "outside/secret=mine", "secret=mine"]
    );
    assert_eq!(site.outside_stamps(), before);
}

#[test]
fn what_makes_no_sense_is_refused_by_name() {
    for (members, expected) in [
        (&["../outside/x"][..], r#"cannot unpack "../outside/x": "../outside/x" has a `..` in it"#),
        (&["a=>../outside/secret"], "has a `..` in it"),
        (&["out->../outside", "a=>out/secret"], "which is not a file of the image"),
        (&["d/", "a=>d"], "which is not a file of the image"),
        (&["loop->loop", "loop/x"], "Too many levels of symbolic links"),
        (&["a", "a/x"], r#""a" is a file or link, not a folder"#),
        (&[".wh.."], "a whiteout of no file"),
        (&["d/.wh..."], "a whiteout of no file"),
        (&[".->/"], "it would replace the top folder"),
    ] {
        let error = Site::new().stack([archive(members)].chunks(1)).unwrap_err().to_string();
        assert!(error.contains(expected), "{members:?}: {error}");
    }
}
