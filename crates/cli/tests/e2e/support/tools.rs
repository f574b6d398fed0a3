//! Other people's clients: fetched at pinned versions, kept outside the clone, and run with no way out.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use sandtest_store::{Entry, Progress, Store};

use super::{Project, Run, repository, shared_home};

/// Root needs no user namespace to make a network namespace, and so stays the real root.
const UNSHARE: &str = r#"
[ "$(id -u)" = 0 ] || user='--user --map-current-user --keep-caps'
exec unshare $user --net "$@"
"#;

/// `ip link set lo up`, which not every machine has.
const RAISE_LOOPBACK: &str = r#"
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execvp(sys.argv[1], sys.argv[1:])
"#;

/// Undoes what the two steps above would pass on: capabilities, and the signals that Python ignores.
const TIDY: [&str; 5] = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all", "env", "--default-signal"];

impl Project {
    /// Like [`Self::program`], in a new network namespace that has only loopback. The program keeps
    /// the child's process id.
    pub fn offline(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.program("sh");
        command.args(["-c", UNSHARE, "sh", "python3", "-IS", "-c", RAISE_LOOPBACK]).args(TIDY).arg(program);
        command
    }
}

/// The interpreter of a virtual environment with `requirements`, a file named from the checkout's top.
pub fn python(requirements: &str) -> PathBuf {
    let requirements = repository().join(requirements);
    let venv = cached("python", fs::read(&requirements).unwrap(), |venv| {
        Command::new("python3").args(["-m", "venv"]).arg(venv).run().succeeds();
        Command::new(venv.join("bin/pip")).args(["install", "-qr"]).arg(&requirements).run().succeeds();
    });
    venv.join("bin/python")
}

/// A `node_modules` with `packages`, each given as `name@version`.
pub fn node_modules(packages: &[&str]) -> PathBuf {
    let prefix = cached("npm", packages, |prefix| {
        let install = ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"];
        Command::new("npm").args(install).arg(prefix).args(packages).run().succeeds();
    });
    prefix.join("node_modules")
}

/// A folder with `program`, from a package that no stable Debian has yet. The package's files are in `root`.
pub fn debian_testing(package: &str, program: &str) -> PathBuf {
    let script = concat!(include_str!("apt.sh"), include_str!("debian_testing.sh"));
    cached(package, (script, program), |folder| {
        Command::new("sh").args(["-c", script, "sh", package, program]).current_dir(folder).run().succeeds();
    })
}

/// An installation of these packages from conda-forge.
pub fn conda(specs: &'static [&str]) -> Entry {
    let install = async {
        let store = Store::at(&shared_home()).unwrap();
        sandtest_packages::install(&store, specs, &Progress::silent()).await.unwrap()
    };
    // On its own thread, since the caller may be inside a runtime.
    std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(install)).join().unwrap()
}

/// A folder that `fill` fills once for each `recipe`. It is filled where it stays, as a virtual
/// environment needs.
pub fn cached(kind: &str, recipe: impl Hash, fill: impl FnOnce(&Path)) -> PathBuf {
    cached_in(&shared_home(), kind, recipe, fill)
}

/// Like [`cached`], in the home of a user who could not reach the caller's.
pub fn cached_in(home: &Path, kind: &str, recipe: impl Hash, fill: impl FnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let folder = home.join(format!("tools/{kind}-{:016x}", hasher.finish()));
    fs::create_dir_all(home.join("tools")).unwrap();
    let lock = File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let done = folder.with_extension("done");
    if !done.exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        fs::create_dir(&folder).unwrap();
        fill(&folder);
        File::create(done).unwrap();
    }
    folder
}
