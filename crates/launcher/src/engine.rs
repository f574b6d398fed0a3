//! The command line of the container engine. Docker Desktop, OrbStack and Colima all speak Docker's.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use rustix::process::{getegid, geteuid};
use sandtest_wire::launcher::{HELPER_PROGRAM, HELPER_TEMP, STORE_VOLUME};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::error::{During, Error, Result};
use crate::installation::{Installation, setting};
use crate::shares::{Share, Shares};

const CONTAINERFILE: &str = include_str!("../../../deploy/container/Containerfile");
const SECCOMP_PROFILE: &str = include_str!("../../../deploy/container/seccomp.json");
/// An engine whose virtual machine is stuck takes connections and never answers.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Engine {
    program: PathBuf,
    is_podman: bool,
    /// A rootless engine's root is the user.
    is_rootless: bool,
}

impl Engine {
    /// The first engine that is running.
    pub async fn find() -> Result<Self> {
        let programs =
            setting("SANDTEST_ENGINE").map_or(vec!["docker".into(), "podman".into()], |one| vec![one]);
        let mut problems = Vec::new();
        for program in programs.into_iter().map(PathBuf::from) {
            match Self::probe(program.clone()).await {
                Ok(engine) => return Ok(engine),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => problems.push(format!("{}: {error}", program.display())),
            }
        }
        Err(if problems.is_empty() { Error::NoEngine } else { Error::EngineStopped(problems.join("\n")) })
    }

    async fn probe(program: PathBuf) -> io::Result<Self> {
        let mut engine = Self { program, is_podman: false, is_rootless: false };
        // podman may be installed under Docker's name.
        engine.is_podman = engine.ask(&["--version"]).await?.starts_with("podman");
        engine.is_rootless = if engine.is_podman {
            engine.ask(&["info", "--format", "{{.Host.Security.Rootless}}"]).await?.trim() == "true"
        } else {
            // Unlike `info`, this fails when the daemon is away.
            engine.ask(&["version"]).await?;
            engine.ask(&["info", "--format", "{{.SecurityOptions}}"]).await?.contains("name=rootless")
        };
        Ok(engine)
    }

    async fn ask(&self, arguments: &[&str]) -> io::Result<String> {
        let output = self.command().args(arguments).kill_on_drop(true).output();
        let Output { status, stdout, stderr } = tokio::time::timeout(ANSWER_TIMEOUT, output).await??;
        if !status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&stderr).trim()));
        }
        Ok(String::from_utf8_lossy(&stdout).into_owned())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.stdin(Stdio::null());
        // An editor that is started from the Dock gives its MCP servers only the system's PATH.
        if cfg!(target_os = "macos") {
            let mut path = setting("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
            path.push(":/usr/local/bin:/opt/homebrew/bin:/opt/podman/bin");
            command.env("PATH", path);
        }
        command
    }

    /// Builds the helper's image unless the engine has it, and writes the files that [`Self::run`] names.
    pub async fn prepare(&self, installation: &Installation) -> Result<()> {
        let profile = installation.file("json");
        fs::write(&profile, SECCOMP_PROFILE).during(format_args!("write {}", profile.display()))?;
        if self.ask(&["image", "inspect", &installation.image]).await.is_ok() {
            return Ok(());
        }
        eprintln!("Building the helper's image, once for this version");
        let fill = || {
            let context = tempfile::tempdir()?;
            fs::write(context.path().join("Containerfile"), CONTAINERFILE)?;
            fs::copy(&installation.linux_binary, context.path().join("sandtest"))?;
            fs::set_permissions(context.path().join("sandtest"), Permissions::from_mode(0o755))?;
            io::Result::Ok(context)
        };
        let context = fill().during("gather the files of the helper's image")?;
        let mut build = self.command();
        build.args(["build", "--quiet", "--network", "none", "--tag", &installation.image]);
        if let Some(base) = &installation.base {
            build.arg("--build-arg").arg(joined("BASE=", base));
        }
        build.arg("--file").arg(context.path().join("Containerfile")).arg(context.path());
        let status = build.stdout(Stdio::null()).status().await.during("run the container engine")?;
        if status.success() { Ok(()) } else { Err(Error::Build) }
    }

    /// The command that runs a helper container for as long as its standard input is open. With `first`, it shares
    /// the process ids of that container, so that any command can signal any keeper.
    pub fn run(
        &self,
        installation: &Installation,
        name: &str,
        first: Option<&str>,
        shares: &Shares,
    ) -> Command {
        let mut run = self.command();
        run.args(["run", "--rm", "--interactive", "--pull", "never", "--name", name, "--label", "sandtest"]);
        // The stream carries secrets.
        run.args(["--log-driver", "none"]);
        // A write to a path that is not shared must fail, and not vanish with the container.
        run.args(["--read-only", "--tmpfs", &format!("{HELPER_TEMP}:mode=1777")]);
        run.args(["--volume", &format!("{}:{STORE_VOLUME}", installation.volume)]);
        let mut security = vec!["apparmor=unconfined".into(), "label=disable".into()];
        if self.is_podman {
            run.arg("--read-only-tmpfs=false");
            security.push("unmask=ALL".into());
        } else {
            security.extend(["systempaths=unconfined".into(), joined("seccomp=", installation.file("json"))]);
        }
        run.args(security.into_iter().flat_map(|option| ["--security-opt".into(), option]));
        if !self.is_rootless {
            run.args(["--user", &format!("{}:{}", geteuid().as_raw(), getegid().as_raw())]);
        }
        run.args(first.map(|first| format!("--pid=container:{first}")));
        run.args(shares.iter().flat_map(|share| ["--mount".to_owned(), bind_mount(share)]));
        run.args(["--entrypoint", HELPER_PROGRAM, &installation.image]);
        run
    }
}

fn joined(key: &str, value: impl AsRef<std::ffi::OsStr>) -> OsString {
    [key.as_ref(), value.as_ref()].into_iter().collect()
}

/// Both engines read the option as a line of CSV.
fn bind_mount(Share { source, target, is_writable, .. }: &Share) -> String {
    let field = |key, path: &Path| format!("\"{key}={}\"", path.to_string_lossy().replace('"', "\"\""));
    let access = if *is_writable { "" } else { ",readonly" };
    format!("type=bind,{},{}{access}", field("source", source), field("target", target))
}
