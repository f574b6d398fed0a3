//! Real container engines, contained in namespaces, which the tests that overlap in time share.
//!
//! They pull nothing: a small Debian from this machine's apt sources stands in for the base of our image.

mod proxy;

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Run, Tester, repository, skip, tools};

const FETCH: &str = concat!(include_str!("../apt.sh"), include_str!("fetch.sh"));
/// podman looks for its own cgroups, so it has to be in those that its namespace shows.
const BECOME_USER: &str = r#"
for members in $(find /sys/fs/cgroup -maxdepth 2 -name cgroup.procs); do echo 0 > "$members"; done
exec setpriv --reuid "$0" --regid "$0" --clear-groups "$@"
"#;
/// The Containerfile's default.
const BASE: &str = "docker.io/library/buildpack-deps:bookworm-scm";
const IMAGE: &str = "localhost/sandtest";

static RUNNING: Mutex<Weak<Engines>> = Mutex::new(Weak::new());

#[derive(Clone, Copy)]
pub enum Engine {
    /// Its daemon runs as root.
    Docker,
    /// It runs as [`Tester::Ordinary`].
    Podman,
}

/// They end when this is dropped, or when this process does.
pub struct Engines {
    process: Child,
    folder: PathBuf,
    /// The id of a process in their namespaces.
    inside: String,
    /// `HTTPS_PROXY` in their network.
    pub proxy: String,
    has_base: [OnceLock<()>; 2],
    has_image: [OnceLock<()>; 2],
}

impl Engines {
    /// `None` after a [`skip`].
    pub fn shared() -> Option<Arc<Self>> {
        if Tester::Caller.uid() != 0 {
            skip("only root can start a container engine");
            return None;
        }
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        let engines = running.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *running = Arc::downgrade(&engines);
        Some(engines)
    }

    fn start() -> Self {
        // /tmp may be in memory.
        let folder =
            tempfile::Builder::new().prefix("sandtest-engine-").tempdir_in("/var/tmp").unwrap().keep();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let mut up = Command::new("bash");
        up.arg(repository().join("crates/cli/tests/e2e/support/engine/up.sh")).args([&folder, &fetched()]);
        up.arg(Tester::Ordinary.uid().to_string()).env_clear().env("PATH", "/usr/bin:/usr/sbin:/bin:/sbin");
        let mut process = up.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let inside = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let inside = inside.expect("the engine did not start").unwrap();

        let network = File::open(format!("/proc/{inside}/ns/net")).unwrap();
        let listen = thread::spawn(move || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            TcpListener::bind("127.0.0.1:0").unwrap()
        });
        let proxy = proxy::serve(listen.join().unwrap());
        Self { process, folder, inside, proxy, has_base: Default::default(), has_image: Default::default() }
    }

    /// A program in the engines' namespaces, as the user of `engine`, not yet started.
    pub fn program(&self, engine: Engine, cwd: &Path, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.inside, "--mount", "--net", "--pid", "--ipc", "--uts", "--cgroup"]);
        command.env_clear().env("PATH", "/usr/bin:/usr/sbin:/bin");
        match engine {
            Engine::Docker => command.env("HOME", &self.folder).env("DOCKER_HOST", self.docker_host()),
            Engine::Podman => {
                let id = Tester::Ordinary.uid().to_string();
                command.args(["sh", "-ec", BECOME_USER, &id]).env("HOME", self.folder.join("podman"));
                command.env("XDG_RUNTIME_DIR", format!("/run/user/{id}"))
            }
        };
        command.args(["env", "--chdir"]).arg(cwd).arg(program);
        command
    }

    /// The engine's own command, not yet started.
    pub fn command(&self, engine: Engine, cwd: &Path) -> Command {
        self.program(engine, cwd, ["docker", "podman"][engine as usize])
    }

    /// Gives the engine the image that our Containerfile starts from.
    pub fn import_base(&self, engine: Engine) {
        self.has_base[engine as usize].get_or_init(|| {
            let import = ["import", "--change", "ENV PATH=/usr/local/bin:/usr/bin", "base.tar", BASE];
            self.command(engine, &self.folder).args(import).run().succeeds();
        });
    }

    /// The name of the image that our Containerfile makes of the binary under test.
    pub fn image(&self, engine: Engine) -> &'static str {
        self.has_image[engine as usize].get_or_init(|| {
            self.import_base(engine);
            let context = self.folder.join(format!("context-{}", engine as usize));
            fs::create_dir(&context).unwrap();
            fs::copy(repository().join("deploy/container/Containerfile"), context.join("Containerfile"))
                .unwrap();
            Tester::Ordinary.binary(&context);
            let build = ["build", "--network", "none", "--file", "Containerfile", "--tag", IMAGE, "."];
            self.command(engine, &context).args(build).run().succeeds();
        });
        IMAGE
    }

    /// The launcher, installed as packages do it, with the binary under test. Any user can run it.
    pub fn launcher(&self) -> PathBuf {
        static INSTALLING: Mutex<()> = Mutex::new(());
        let _turn = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
        let (launcher, libexec) = (self.folder.join("bin/sandtest"), self.folder.join("libexec"));
        if !launcher.exists() {
            fs::create_dir(&libexec).unwrap();
            fs::rename(Tester::Ordinary.binary(&libexec), libexec.join("sandtest-linux")).unwrap();
            Command::new("cp").arg(built_launcher()).arg(&launcher).run().succeeds();
        }
        launcher
    }

    /// Has a command outside the namespaces find this Docker, and no other engine.
    pub fn equip<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        static PROXY: OnceLock<String> = OnceLock::new();
        self.import_base(Engine::Docker);
        let proxy = PROXY.get_or_init(|| proxy::serve(TcpListener::bind("127.0.0.1:0").unwrap()));
        command.env("SANDTEST_ENGINE", self.folder.join("bin/docker")).env("DOCKER_HOST", self.docker_host());
        command
            .env("DOCKER_CONFIG", self.folder.join("bin"))
            .env_remove("DOCKER_CONTEXT")
            .env("HTTPS_PROXY", proxy)
    }

    fn docker_host(&self) -> String {
        format!("unix://{}/docker.sock", self.folder.display())
    }
}

fn fetched() -> PathBuf {
    tools::cached("engines", FETCH, |folder| {
        Command::new("sh").args(["-c", FETCH]).current_dir(folder).run().succeeds();
    })
}

/// A FUSE server that shows one folder at another.
pub fn bindfs() -> PathBuf {
    fetched().join("bindfs")
}

/// Cargo gives a test only the binaries of its own package, so this builds the launcher.
pub fn built_launcher() -> PathBuf {
    let launcher = Path::new(env!("CARGO_BIN_EXE_sandtest")).with_file_name("sandtest-launcher");
    let mut build = Command::new(env!("CARGO"));
    build.current_dir(repository()).args(["build", "--workspace", "--bin", "sandtest-launcher"]);
    // ring's build script watches what Cargo has set for this test, and so would be built again with all its users.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        build.env_remove(name);
    }
    build.run().succeeds();
    launcher
}

impl Drop for Engines {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        self.process.wait().unwrap();
    }
}
