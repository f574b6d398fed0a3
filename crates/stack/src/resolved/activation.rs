//! The variables that conda packages set as they are activated, such as `JAVA_HOME`.

use std::path::Path;
use std::time::Duration;

use sandtest_sandbox::{Capture, Command, Image, Mount, Sandbox, ViewSpec};
use sandtest_store::{Claim, Entry, Key, Reuse, Store, children};

use crate::{Error, Plan, Result, Variables};

const SCRIPTS: &str = "etc/conda/activate.d";
const VALUES: &str = "etc/conda/env_vars.d";
/// Stands for the rest of `PATH` while the scripts run.
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Prints the variables before and after the scripts, whose own output is put aside.
const ACTIVATE: &str = r#"env -0; printf '\0'; for script; do . "$script" >&2; done; env -0"#;
const TIMEOUT: Duration = Duration::from_secs(60);

/// What activating `packages` sets. The scripts are other people's, so they run in a sandbox, and only once.
/// `PATH` is among the variables only if they add to it, and then has only what they add.
pub(super) async fn variables(plan: &Plan, packages: &Entry, store: &Store) -> Result<Variables> {
    let with_extension = |folder: &str, extension: &str| -> Result<Vec<_>> {
        let mut files = children(&packages.path().join(folder))?;
        files.retain(|file| file.extension().is_some_and(|found| found == extension));
        files.sort();
        Ok(files)
    };
    let mut variables = Variables::new();
    for file in with_extension(VALUES, "json")? {
        let read =
            || serde_json::from_slice::<Variables>(&std::fs::read(&file)?).map_err(std::io::Error::from);
        variables.extend(read().map_err(Error::io("read", &file))?);
    }
    let scripts = with_extension(SCRIPTS, "sh")?;
    if scripts.is_empty() {
        return Ok(variables);
    }
    let key = Key::builder("activation 1").add_key(packages.id()).finish();
    let entry = match store.claim("activation", key, Reuse::IfPresent).await? {
        Claim::Ready(entry) => entry,
        Claim::Vacant(staging) => {
            let scripts = scripts.iter().map(|script| script.display().to_string());
            let command =
                Command::new(["bash", "-c", ACTIVATE, "bash"].map(String::from).into_iter().chain(scripts));
            staging.write_note(&run(plan, packages.path(), command.envs(variables.clone()), store).await?)?;
            staging.publish().await?
        }
    };
    variables.extend(entry.note::<Variables>()?);
    Ok(variables)
}

async fn run(plan: &Plan, prefix: &Path, command: Command, store: &Store) -> Result<Variables> {
    let path = format!("{}/bin:{SYSTEM_PATH}", prefix.display());
    let command =
        command.envs([("CONDA_PREFIX", prefix.display().to_string()), ("PATH", path.clone())]).cwd("/tmp");
    let spec = ViewSpec { mounts: vec![Mount::same_path(prefix)], ..ViewSpec::new(Image::host_system()) };
    let sandbox = Sandbox::start(store, &plan.sandbox_options().for_building()).await?;
    let output = async { sandbox.view(&spec).await?.output(command, Capture::within(TIMEOUT)).await }.await;
    sandbox.close().await;
    let output = output?;
    let text = output.stdout.text();
    let Some((before, after)) = text.split_once("\0\0").filter(|_| output.success()) else {
        let problem = format!("the packages' activation scripts failed: {}", output.stderr.text().trim_end());
        return Err(Error::at(
            &plan.config,
            "sandbox.packages",
            problem,
            "choose other versions of the packages",
        ));
    };
    Ok(changes(before, after, &path))
}

fn changes(before: &str, after: &str, path: &str) -> Variables {
    let changed = after.split('\0').filter(|entry| before.split('\0').all(|old| old != *entry));
    let wanted = changed.filter_map(|entry| match entry.split_once('=')? {
        // Scripts keep the old values for when they are deactivated.
        (name, _) if name.contains("BACKUP") || ["_", "OLDPWD", "PWD", "SHLVL"].contains(&name) => None,
        ("PATH", new) => {
            let added: Vec<_> =
                new.split(':').filter(|folder| path.split(':').all(|old| old != *folder)).collect();
            (!added.is_empty()).then(|| ("PATH".to_owned(), added.join(":")))
        }
        (name, value) => Some((name.to_owned(), value.to_owned())),
    });
    wanted.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_scripts_add_is_kept() {
        let after =
            "HOME=/h\0PATH=/p/dotnet:/p/bin:/bin\0JAVA_HOME=/p/a=b\0JAVA_HOME_CONDA_BACKUP=\0SHLVL=2\0";
        let changed = changes("HOME=/h\0PATH=/p/bin:/bin", after, "/p/bin:/bin");
        assert_eq!(
            serde_json::json!(changed),
            serde_json::json!({ "PATH": "/p/dotnet", "JAVA_HOME": "/p/a=b" })
        );
    }
}
