use std::process::Command;

use sandtest_spec::config::Run;
use tempfile::TempDir;

use super::*;

fn tree(files: &[(&str, &str)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    dir
}

fn git(dir: &Path, args: &[&str]) {
    assert!(Command::new("git").args(args).current_dir(dir).output().unwrap().status.success());
}

fn names(paths: &[PathBuf]) -> Vec<&str> {
    paths.iter().map(|path| path.to_str().unwrap()).collect()
}

#[test]
fn sorts_files_as_git_does_and_hides_untracked_dotenv_files() {
    let dir = tree(&[
        (".gitignore", "*.log\n!keep.log\nbuild/\n.env\n"),
        (".env", ""),
        (".env.example", ""),
        (".venv/.gitignore", "*"),
        (".venv/bin/python", ""),
        ("a.log", ""),
        ("api/.env.local", ""),
        ("api/main.py", ""),
        ("build/forced", ""),
        ("build/output", ""),
        ("keep.log", ""),
        ("only/.env", ""),
    ]);
    git(dir.path(), &["init"]);
    git(dir.path(), &["add", "--force", ".env.example", "build/forced"]);
    let mut config = Config::new(dir.path());
    config.setup.push(SetupStep::new(Run::Shell("true".into()), dir.path()));

    let project = Project::read(dir.path(), &config).unwrap();
    let visible = [".env.example", ".gitignore", "api/main.py", "build/forced", "keep.log"];
    assert_eq!(names(&project.listing.files), visible);
    assert_eq!(names(&project.hidden), [".env", "api/.env.local", "only/.env"]);
    let unseen = [".env", ".venv", "a.log", "api/.env.local", "build/output", "only"];
    assert_eq!(names(&project.unseen_by_steps()), unseen);
    assert_eq!(names(project.listing.beneath(Path::new("api"))), ["api/main.py"]);
}

#[test]
fn a_repository_that_git_cannot_read_hides_more_and_says_so() {
    let dir = tree(&[(".git", "gitdir: /moved/away"), (".env.test", "")]);
    let project = Project::read(dir.path(), &Config::new(dir.path())).unwrap();
    assert_eq!(names(&project.hidden), [".env.test"]);
    assert!(project.warning.unwrap().contains("all count as untracked"));
}

#[test]
fn hide_replaces_the_default_and_reaches_ignored_folders() {
    let dir = tree(&[(".gitignore", "out"), (".env", ""), ("out/a.pem", ""), ("keys/a", ""), ("keys/b", "")]);
    let mut config = Config::new(dir.path());
    config.sandbox.hide = Some(vec!["**/*.pem".into(), "keys".into(), "absent".into()]);
    assert_eq!(names(&Project::read(dir.path(), &config).unwrap().hidden), ["keys", "out/a.pem"]);
}

#[test]
fn a_hidden_path_covers_what_lies_beneath_it_and_no_neighbour() {
    let files = ["a", "b/c/d", "b/e", "b-c", "b.txt", "bb/x", "c", "d/e", "d/f"];
    let dir = tree(&files.map(|file| (file, "")));
    let mut config = Config::new(dir.path());
    config.sandbox.hide = Some(["b", "b/c", "c", "d/e"].map(String::from).into());
    let project = Project::read(dir.path(), &config).unwrap();
    assert_eq!(names(&project.listing.files), ["a", "b-c", "b.txt", "bb/x", "d/f"]);
}

#[test]
fn the_root_is_the_work_tree_but_never_holds_the_home_folder_or_the_store() {
    let dir = tree(&[(".git/HEAD", ""), ("app/main.py", ""), ("user/.profile", "")]);
    let top = dir.path().canonicalize().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let store = Store::at(elsewhere.path()).unwrap();
    let (mut config, home) = (Config::new(top.join("app")), top.join("user"));

    assert_eq!(root(&config, &store, None).unwrap(), top);
    assert_eq!(root(&config, &store, Some(&home)).unwrap(), top.join("app"));
    let inside = Store::at(&top.join("store")).unwrap();
    assert!(root(&config, &inside, None).unwrap_err().to_string().contains("set SANDTEST_HOME"));
    config.sandbox.root = Some(top);
    let error = root(&config, &store, Some(&home)).unwrap_err();
    assert!(error.code().is_usage() && error.to_string().contains("holds your home folder"), "{error}");
}

#[test]
fn ignored_dotenv_files_are_hidden_under_their_usual_names() {
    let hidden = [
        ".dev.vars",
        ".env.d/database",
        ".envs/.production/.postgres",
        ".flaskenv",
        "config/app.env.local",
        "env/production",
        "env.staging",
        "local/.env",
        "local/deep/down/secrets.env",
        "prod.env",
    ];
    let shown = [
        ".env/bin/python",
        ".env/pyvenv.cfg",
        ".env.example",
        ".envs/3.12/conda-meta/history",
        ".envs/postgres.sample",
        "config/app.env.ts",
        "env/settings.py",
        "example.env",
        "local/bin/env",
        "node_modules/dotenv/.env",
        "tracked.env",
        "unignored.env",
    ];
    let files = hidden.iter().chain(&shown).map(|file| (*file, ""));
    let dir = tree(&Vec::from_iter(files.chain([(".gitignore", "*\n!unignored.env\n")])));
    git(dir.path(), &["init"]);
    git(dir.path(), &["add", "--force", "tracked.env"]);
    assert_eq!(names(&Project::read(dir.path(), &Config::new(dir.path())).unwrap().hidden), hidden);
}

#[test]
fn a_git_file_shows_no_repository_that_does_not_name_the_project_in_return() {
    let dir = tree(&[("other/file", ""), ("project/.git", "gitdir: ../other/.git")]);
    let top = dir.path().canonicalize().unwrap();
    git(&top.join("other"), &["init"]);
    let project = top.join("project");
    assert!(GitFolder::of(&project).is_none());
    git(&top.join("other"), &["config", "core.worktree", "../../project"]);
    assert_eq!(GitFolder::of(&project).unwrap().path, top.join("other/.git"));
}
