//! Cures for a missing library or module, and for an install that is stricter than the project.

use regex::regex;

use super::{Failure, Stage, cause};
use crate::draft::{Draft, Guessed, Step, guessed};
use crate::guess::Evidence;
use crate::language::{groups, install_for_module};
use crate::libraries;
use crate::report::Guess;

pub(super) fn add_library(_: &Evidence, draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    let added = libraries::add_missing(&failure.output, &mut draft.tools)?;
    Some(Guess::new("packages", added.join(", "), cause(failure)))
}

pub(super) fn add_module(evidence: &Evidence, draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    let missing = regex!(
        r"(?:No module named '|No package metadata was found for |Error loading |requires that the Python ')([\w-]+)"
    );
    let setup = &mut draft.tools.setup;
    let install = setup.iter().rposition(|step| step.value.is_install())?;
    for module in groups(missing, &failure.output).into_iter().rev() {
        let mut commands = install_for_module(&evidence.app, &module).into_iter();
        if let Some(run) = commands.find(|run| setup.iter().all(|step| step.value.run != *run)) {
            let why = format!("the app imports {module}");
            setup.insert(
                install + 1,
                guessed(Step { run: run.clone(), ..setup[install].value.clone() }, &why),
            );
            return Some(Guess::new("set-up", run, why));
        }
    }
    None
}

pub(super) fn relax(_: &Evidence, draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    let Stage::Setup(index) = failure.stage else { return None };
    let step = draft.tools.setup.get_mut(index).filter(|step| step.value.is_install())?;
    let (run, shows) = (&step.value.run, |pattern: &regex::Regex| pattern.is_match(&failure.output));
    let is_node = regex!(r"\b(npm|pnpm|yarn|bun) (ci|install)( --[\w-]+)*$").is_match(run);
    let with = |option: &str| (is_node && !run.contains(option)).then(|| format!("{run} {option}"));
    let unlocked = run.replace("npm ci", "npm install").replace(" --immutable", "");
    let unlocked =
        unlocked.replace("--frozen-lockfile", if run.contains("pnpm") { "--no-frozen-lockfile" } else { "" });
    // conda-forge keeps the headers of libuv and OpenSSL beside Node's folder of headers, not in it.
    let headers = r#"P=$(dirname "$(dirname "$(command -v node)")"); export npm_config_nodedir="$P" CPATH="$P/include"; "#;
    let choices = [
        (
            shows(regex!(
                r"are in sync|OUTDATED_LOCKFILE|lockfile (needs to be|would have been|had changes)"
            )),
            Some(unlocked.trim().to_owned()),
            "its lock file is out of date",
        ),
        (shows(regex!("ERESOLVE")), with("--legacy-peer-deps"), "its peer dependencies conflict"),
        (
            shows(regex!(r#"engine "node" is incompatible"#)),
            with("--ignore-engines"),
            "a dependency names another Node",
        ),
        (
            shows(regex!(r"-headers\.tar\.gz")) && !run.contains("nodedir"),
            Some(format!("{headers}{run}")),
            "Node's headers could not be downloaded",
        ),
        (
            shows(regex!(r"command (failed|sh -c)|ELIFECYCLE|Command failed|gyp ERR!|script .*exited")),
            with("--ignore-scripts"),
            "an install script failed",
        ),
    ];
    let (run, why) = choices
        .into_iter()
        .find_map(|(shows, new, why)| Some((new.filter(|new| shows && new != run)?, why)))?;
    (step.value.run, step.why) = (run.clone(), format!("{}; {why}", step.why));
    Some(Guess::new("set-up", run, why))
}

/// Old releases of a package have wheels only for the Pythons of their time, and new ones need a new Python.
pub(super) fn change_python(_: &Evidence, draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    const OLDEST: u32 = 9;
    let Stage::Setup(index) = failure.stage else { return None };
    let Guessed { value: packages, why } = &mut draft.tools.packages;
    let current: u32 = packages.first()?.strip_prefix("python=3.")?.parse().ok()?;
    let is_settled = why.ends_with("names this Python") || why.contains("newer");
    if is_settled || !draft.tools.setup.get(index)?.value.is_install() {
        return None;
    }
    let wanted = groups(regex!(r"satisfy Python ?>= ?3\.([0-9]+)"), &failure.output)
        .pop()
        .and_then(|it| it.parse().ok());
    let (version, reason) = match wanted {
        Some(wanted) if wanted > current => (wanted, "a dependency needs a newer Python"),
        None if has_built(failure) && current > OLDEST => {
            ((current - 2).max(OLDEST), "a dependency did not build, and may have a wheel for this Python")
        }
        _ => return None,
    };
    (packages[0], *why) = (format!("python=3.{version}"), reason.into());
    Some(Guess::new("packages", &packages[0], reason))
}

/// A package without a wheel is built with the newest setuptools and Cython, which have dropped what old ones use.
pub(super) fn use_old_build_tools(_: &Evidence, draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    const LIMITS: &str =
        r"export UV_BUILD_CONSTRAINT=$(mktemp); printf 'setuptools<70\ncython<3' > $UV_BUILD_CONSTRAINT; ";
    let Stage::Setup(index) = failure.stage else { return None };
    let step = draft.tools.setup.get_mut(index).filter(|step| step.value.is_install())?;
    // Poetry takes no such limits from outside the project, so uv installs what it has locked.
    let run = step.value.run.replace(
        "VIRTUAL_ENV=$PWD/.venv uvx poetry install --no-root",
        "uvx --with poetry-plugin-export poetry export --all-groups --without-hashes -o .venv/locked.txt \
         && uv pip install --no-deps -r .venv/locked.txt",
    );
    if !has_built(failure) || !run.contains("uv pip install") || run.starts_with(LIMITS) {
        return None;
    }
    let why = "a dependency did not build, and may need older build tools";
    (step.value.run, step.why) = (format!("{LIMITS}{run}"), format!("{}; {why}", step.why));
    Some(Guess::new("set-up", &step.value.run, why))
}

fn has_built(failure: &Failure) -> bool {
    regex!(r"(?i)failed to build|build backend|pep.?517|setuptools").is_match(&failure.output)
}
