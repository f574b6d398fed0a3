//! The description of the stack's environment that clients get.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use sandtest_sandbox::Command;
use sandtest_stack::Stack;
use serde_json::{Value, json};

use crate::rpc::uri;

const SHELLS: [(&str, &str); 3] = [("bash", "/bin/bash"), ("bash", "/usr/bin/bash"), ("sh", "/bin/sh")];
const WORKSPACE: &str = "/workspace";

pub(crate) struct Environment {
    /// The result of `environment/info`.
    pub info: Value,
    shell: &'static str,
    /// The target of `/workspace`, if that is sandtest's link to the project.
    workspace: Option<PathBuf>,
}

impl Environment {
    pub async fn of(stack: &Stack) -> sandtest_stack::Result<Self> {
        let (files, stack_info) = (stack.view().await?.files(), stack.info());
        let [.., mut shell] = SHELLS;
        for candidate @ (_, path) in SHELLS {
            if files.stat(path).await.is_ok() {
                shell = candidate;
                break;
            }
        }
        let folder = |name: &str| stack_info.env.get(name).map(Path::new).filter(|path| path.is_absolute());
        let info = json!({
            "shell": { "name": shell.0, "path": shell.1 },
            "cwd": uri(&stack_info.workdir),
            "userHomeDir": folder("HOME").map(uri),
            "tempDir": uri(folder("TMPDIR").unwrap_or(Path::new("/tmp"))),
            "temporaryDirectories": Vec::from_iter(folder("TMPDIR").map(uri)),
            "platformOs": "linux",
            "capabilities": {
                "fileWriteStreaming": true,
                "fsMetadataBatch": true,
                "fsWatchMissing": true,
                "httpHeaderEnvVars": true,
                "sandboxedFileStreaming": true,
            },
        });
        let workspace = files.read_link(WORKSPACE).await.ok();
        Ok(Self {
            info,
            shell: shell.1,
            workspace: workspace.filter(|target| Some(target) == stack_info.root.as_ref()),
        })
    }

    /// Codex runs scripts in a login shell, and Debian's profile replaces `PATH`. That would lose the
    /// stack's packages and virtual environment, so the script first puts the given `PATH` back in front.
    pub fn keep_search_path(&self, command: &mut Command) {
        if let ([shell, options, script], Some(path)) = (&mut command.argv[..], command.env.get("PATH"))
            && (shell.as_str(), options.as_str()) == (self.shell, "-lc")
        {
            *script = format!("PATH='{}':$PATH; {script}", path.replace('\'', r"'\''"));
        }
    }

    /// `path` with a leading `/workspace` replaced by the project's real path. sandtest made that link, so
    /// checks on the user's links must not count it.
    pub fn without_workspace_link<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        match (&self.workspace, path.strip_prefix(WORKSPACE)) {
            (Some(project), Ok(rest)) => project.iter().chain(rest).collect::<PathBuf>().into(),
            _ => path.into(),
        }
    }
}
