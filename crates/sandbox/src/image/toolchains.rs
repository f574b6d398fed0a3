//! Which folders outside the system ones hold the caller's compilers and interpreters.
//!
//! They mostly lie in the home folder, beside keys and tokens. So a folder on `PATH` brings its
//! parent along only when that is plainly an installation.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::host::is_system;

/// Only an installation has one of these beside its `bin`.
const INSTALLATION_MARKS: [&str; 5] = ["pyvenv.cfg", "conda-meta", "include", "pkg/tool", "libexec"];
/// Version managers keep their installations beside a folder of shims.
const MANAGER_MARKS: [&str; 2] = ["versions", "installs"];
/// What the links and launchers in a folder of the home lead to.
const COMPANIONS: [(&str, &str); 5] = [
    (".local/bin", ".local/share/uv/python"),
    (".local/bin", ".local/share/uv/tools"),
    (".local/bin", ".local/share/pipx/venvs"),
    (".local/bin", ".local/pipx/venvs"),
    (".volta/bin", ".volta/tools"),
];
/// The host's sockets and other programs' temporary files live here.
const NEVER_SHOWN: [&str; 5] = ["/run", "/tmp", "/var/tmp", "/dev", "/proc"];
/// As many links in a row as the kernel follows.
const MAX_LINKS: usize = 40;

#[derive(Debug, Default)]
pub(super) struct Toolchains {
    /// None is inside another. A few are single programs, or links to them.
    pub(super) folders: Vec<PathBuf>,
    pub(super) env: Vec<(String, String)>,
}

pub(super) fn find(
    home: &Path,
    project_folders: &[&Path],
    variable: impl Fn(&str) -> Option<String>,
) -> Toolchains {
    let real_home = fs::canonicalize(home).unwrap_or_else(|_| home.to_owned());
    let shows_too_much = |folder: &Path| {
        real_home.starts_with(folder)
            || NEVER_SHOWN.iter().any(|shared| Path::new(shared).starts_with(folder))
    };
    let real =
        |folder: &Path| fs::canonicalize(folder).ok().filter(|real| real.is_dir() && !shows_too_much(real));
    let may_show = |whole: &Path| real(whole).is_some_and(|real| real != real_home.join(".local"));
    let mut found = Toolchains::default();
    let mut path = Vec::new();
    let on_path = variable("PATH").unwrap_or_default();
    for named in on_path.split(':').map(Path::new).filter(|folder| folder.is_absolute()) {
        if is_system(named) {
            path.push(named.to_owned());
        } else if let Some(bin) = real(named) {
            let whole = installation(&bin).filter(|whole| may_show(whole));
            found.folders.push(whole.unwrap_or(&bin).to_owned());
            found.folders.extend(whole.and_then(base_interpreter).and_then(|base| real(&base)));
            // A sandbox may have written the links in a project.
            if whole.is_none() && !is_system(&bin) && !project_folders.iter().any(|it| bin.starts_with(it)) {
                for program in linked_programs(&bin) {
                    let whole = package_folder(&program).or_else(|| installation(program.parent()?));
                    let whole = whole.filter(|whole| may_show(whole));
                    let base = whole.and_then(base_interpreter).filter(|base| may_show(base));
                    found.folders.extend(base.as_deref().and_then(real).into_iter().chain(base));
                    found.folders.push(whole.unwrap_or(&program).to_owned());
                }
            }
            let companions = COMPANIONS.iter().filter(|(beside, _)| bin == real_home.join(beside));
            found.folders.extend(companions.filter_map(|(_, companion)| real(&home.join(companion))));
            if bin.join("rustup").exists()
                && let Some(rustup) =
                    real(&variable("RUSTUP_HOME").map_or(home.join(".rustup"), PathBuf::from))
            {
                found.env.push(("RUSTUP_HOME".to_owned(), rustup.to_string_lossy().into_owned()));
                found.folders.push(rustup);
            }
            path.push(bin);
        }
    }
    let interpreters = project_folders.iter().filter_map(|folder| base_interpreter(&folder.join(".venv")));
    for interpreter in interpreters.filter(|base| real(base).is_some()) {
        // The environment's links use this spelling, which may lead through another link.
        found.folders.extend(real(&interpreter).into_iter().chain([interpreter]));
    }
    path.extend(super::SYSTEM_PATH.split(':').map(PathBuf::from));
    found.env.push(("PATH".to_owned(), join_once_each(&path)));
    found.folders.retain(|folder| !is_system(folder) && folder.to_str().is_some());
    found.folders.sort();
    found.folders.dedup_by(|inner, outer| inner.starts_with(outer));
    found
}

/// What must be shown beside the system folders for a program to run: its installation, or else itself.
pub(crate) fn of_program(program: &Path) -> Option<&Path> {
    let home = std::env::home_dir().and_then(|home| fs::canonicalize(home).ok()).unwrap_or_default();
    let holds_more = |whole: &&Path| home.starts_with(whole) || *whole == home.join(".local");
    let whole = program.parent().and_then(installation).filter(|whole| !holds_more(whole));
    if is_system(program) { None } else { Some(whole.unwrap_or(program)) }
}

/// The installation or version manager that `bin` belongs to.
fn installation(bin: &Path) -> Option<&Path> {
    let parent = bin.parent()?;
    let has_any = |marks: &[&str]| marks.iter().any(|mark| parent.join(mark).exists());
    let is_one = match bin.file_name()?.to_str()? {
        "bin" => has_any(&INSTALLATION_MARKS) || has_jars(&parent.join("lib")),
        "shims" => has_any(&MANAGER_MARKS),
        ".bin" => parent.ends_with("node_modules"),
        _ => false,
    };
    is_one.then_some(parent)
}

/// Maven, Gradle and their like are a script in `bin`, and the archives in `lib`.
fn has_jars(lib: &Path) -> bool {
    let mut files = fs::read_dir(lib).into_iter().flatten().flatten();
    files.any(|file| file.path().extension().is_some_and(|extension| extension == "jar"))
}

/// The outermost `node_modules` that holds `program`, and so its dependencies too.
fn package_folder(program: &Path) -> Option<&Path> {
    program.ancestors().filter(|folder| folder.ends_with("node_modules")).last()
}

/// The programs that the links in `bin` lead to, with every link on the way.
fn linked_programs(bin: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(bin).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let is_program = |link: &PathBuf| link.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    links.map(|link| link.path()).filter(is_program).flat_map(|link| {
        let steps = std::iter::successors(link_target(&link), |step| link_target(step));
        steps.take(MAX_LINKS)
    })
}

/// Where a link leads, as it is spelt, since a sandbox has to find it by that name.
fn link_target(link: &Path) -> Option<PathBuf> {
    let mut target = link.parent()?.to_owned();
    for part in fs::read_link(link).ok()?.components() {
        match part {
            Component::ParentDir => target = fs::canonicalize(target).ok()?.parent()?.to_owned(),
            Component::CurDir => {}
            other => target.push(other),
        }
    }
    Some(target)
}

/// The Python installation that a virtual environment was made from.
///
/// A sandbox may have written the environment, so what it names must really be a Python.
fn base_interpreter(environment: &Path) -> Option<PathBuf> {
    let settings = fs::read_to_string(environment.join("pyvenv.cfg")).ok()?;
    let mut settings = settings.lines().filter_map(|line| line.split_once('='));
    let bin = Path::new(settings.find(|(key, _)| key.trim() == "home")?.1.trim());
    let plain = bin.is_absolute() && !bin.components().any(|part| part == Component::ParentDir);
    if !plain {
        return None;
    }
    let base = bin.parent()?;
    let mut libraries = fs::read_dir(base.join("lib")).ok()?.flatten();
    libraries.any(|library| library.path().join("os.py").is_file()).then(|| base.to_owned())
}

fn join_once_each(folders: &[PathBuf]) -> String {
    let first_mentions =
        folders.iter().enumerate().filter(|(index, folder)| !folders[..*index].contains(folder));
    first_mentions.filter_map(|(_, folder)| folder.to_str()).collect::<Vec<_>>().join(":")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn home_with(files: &[&str]) -> tempfile::TempDir {
        let home = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| home.path().join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        home
    }

    fn shown(home: &Path, on_path: &[&str]) -> Vec<String> {
        let path = std::env::join_paths(on_path.iter().map(|folder| home.join(folder))).unwrap();
        let found =
            find(home, &[&home.join("app")], |name| path.to_str().filter(|_| name == "PATH").map(Into::into));
        found.folders.iter().map(|folder| folder.strip_prefix(home).unwrap().display().to_string()).collect()
    }

    #[test]
    fn shows_toolchains_and_not_the_secrets_beside_them() {
        let home = home_with(&[
            ".cargo/bin/rustup",
            ".cargo/credentials.toml",
            ".rustup/settings.toml",
            ".pyenv/shims/python",
            ".pyenv/bin/pyenv",
            ".pyenv/versions/3/bin/python",
            ".nvm/versions/node/v20/bin/node",
            ".nvm/versions/node/v20/include/node.h",
            ".local/bin/uv",
            ".local/include/x.h",
            ".local/share/uv/python/cpython/bin/python",
            "bin/tool",
            "include/x.h",
        ]);
        let on_path = [
            ".cargo/bin",
            ".pyenv/shims",
            ".pyenv/bin",
            ".nvm/versions/node/v20/bin",
            ".local/bin",
            "bin",
            "",
            "..",
            "gone",
        ];
        assert_eq!(
            shown(home.path(), &on_path),
            [
                ".cargo/bin",
                ".local/bin",
                ".local/share/uv/python",
                ".nvm/versions/node/v20",
                ".pyenv",
                ".rustup",
                "bin"
            ]
        );
    }

    #[test]
    fn a_link_brings_only_a_program_and_none_in_the_project_counts() {
        let home = home_with(&[".ssh/id", "tools/one", "tools/two", "tools/token", "bin/x", "app/bin/x"]);
        let at = |path: &str| home.path().join(path);
        for program in ["tools/one", "tools/two"] {
            fs::set_permissions(at(program), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        }
        for (link, target) in [
            ("bin/one", "../tools/one"),
            ("bin/key", "../.ssh/id"),
            ("bin/keys", "../.ssh"),
            ("bin/loop", "loop"),
            ("app/bin/two", "../../tools/two"),
        ] {
            std::os::unix::fs::symlink(target, at(link)).unwrap();
        }
        assert_eq!(shown(home.path(), &["bin", "app/bin"]), ["app/bin", "bin", "tools/one"]);
    }

    #[test]
    fn a_virtual_environment_brings_only_a_real_python() {
        let home = home_with(&["python/lib/python3.13/os.py", ".ssh/id", "app/.venv/pyvenv.cfg"]);
        let point_to = |bin: &str| {
            let settings = format!("home = {}\n", home.path().join(bin).display());
            fs::write(home.path().join("app/.venv/pyvenv.cfg"), settings).unwrap();
            shown(home.path(), &[])
        };
        assert_eq!(point_to("python/bin"), ["python"]);
        assert!(point_to(".ssh/bin").is_empty());
    }
}
