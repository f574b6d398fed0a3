//! git inside a sandbox whose project is a worktree or a submodule.

use super::*;

const CONFIG: &str = "[[setup]]\nrun = 'git log -1 --format=%s > /tmp/subject'";
const CHECKOUTS: &str = "
    git init -q; git add .; git commit -qm first
    git worktree add -q ../worktree
    git clone -q --bare . ../bare; git -C ../bare worktree add -q inner
    git init -q ../outer; git -C ../outer -c protocol.file.allow=always submodule add -q \"$PWD\" submodule";
const IDENTITY: &str = "export GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=tester";

#[test]
fn git_works_as_in_a_main_checkout_and_leaves_the_repository_alone() {
    for tester in Tester::both() {
        let site = Site::of(tester, CONFIG);
        let on_host = |script: &str| {
            site.project
                .program("bash")
                .args(["-ec", &format!("{IDENTITY}; {script}")])
                .run()
                .succeeds()
                .stdout
        };
        on_host(CHECKOUTS);
        for folder in ["../worktree", "../bare/inner", "../outer/submodule"] {
            let inside = |script: &str| {
                site.ok(&["-C", folder, "exec", "--", "bash", "-ec", &format!("{IDENTITY}; {script}")])
            };
            site.ok(&["-C", folder, "up"]);
            assert_eq!(
                inside("cat /tmp/subject; git status --short; git commit -qm inside --allow-empty"),
                "first\n"
            );
            site.ok(&["-C", folder, "restart"]);
            assert_eq!(inside("git log --format=%s"), "inside\nfirst\n");
            assert_eq!(on_host(&format!("git -C {folder} log --all --format=%s")), "first\n");
        }
    }
}

#[test]
fn a_shared_worktree_cannot_stash_its_changes_where_they_would_be_lost() {
    let site = Site::new("sandbox.writes = 'shared'");
    site.write("file", "old")
        .project
        .program("bash")
        .args(["-ec", &format!("{IDENTITY}; {CHECKOUTS}")])
        .run()
        .succeeds();
    let script = format!("{IDENTITY}; echo new > file; git status --short; ! git stash -q");
    assert_eq!(site.ok(&["-C", "../worktree", "run", "--", "bash", "-ec", &script]), " M file\n");
    assert_eq!(site.read("../worktree/file"), "new\n");
}
