//! Changes a draft to cure what a failed start names.

mod files;
mod servers;
mod setup;
mod variables;

use regex::regex;

pub(crate) use self::files::WANTS_ENV_FILE;
pub(crate) use self::servers::refused;
use crate::draft::{Draft, Guessed, guessed};
use crate::guess::Evidence;
use crate::report::Guess;

/// Why a round did not end in a successful request.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub stage: Stage,
    /// What the user is told.
    pub message: String,
    /// All that may show the cause: the message, the log and the bodies of error responses.
    pub output: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Packages, images and servers are fetched.
    Download,
    /// The set-up step with this index.
    Setup(usize),
    Migration,
    /// The app starts, or is sent requests.
    App,
    /// The app listens on this port, and not on its own.
    Port(u16),
    /// A service of this name, other than the app.
    Service(String),
    Seed,
}

impl Failure {
    /// The lines that say what went wrong, without times and process ids. They differ once a change has helped.
    fn signature(&self) -> Vec<String> {
        let errors =
            self.output.lines().filter(|line| regex!(r"(?i)error|exception|cannot|fail|→").is_match(line));
        errors.map(|line| regex!("[0-9]+").replace_all(line, "").into_owned()).collect()
    }
}

/// Mends a draft, one failure after another.
pub(crate) struct Mender<'a> {
    evidence: &'a Evidence,
    /// The draft from before the last change, if that was made on the off chance, and how it failed.
    before_attempt: Option<(Draft, Failure)>,
}

impl<'a> Mender<'a> {
    pub fn new(evidence: &'a Evidence) -> Self {
        Self { evidence, before_attempt: None }
    }

    /// Changes `draft`, and says how. If nothing is left to try, it returns the failure of the draft as it stays.
    pub fn mend(&mut self, draft: &mut Draft, mut failure: Failure) -> Result<Guess, Failure> {
        let earlier = self.before_attempt.take();
        if let Some(fix) = self.cure(draft, &failure) {
            return Ok(fix);
        }
        // An attempt is taken back unless the same command has got further, or a later stage was reached.
        if let Some((mut before, its_failure)) = earlier {
            let has_other_start = before.web().map(|web| &web.run) != draft.web().map(|web| &web.run);
            let has_helped = match its_failure.stage {
                Stage::Migration => failure.stage != Stage::Migration,
                _ => {
                    !has_other_start
                        && failure.stage == Stage::App
                        && failure.signature() != its_failure.signature()
                }
            };
            if !has_helped {
                before.alternatives = std::mem::take(&mut draft.alternatives);
                (*draft, failure) = (before, its_failure);
            }
        }
        let before = draft.clone();
        let fix = attempt(draft, &failure).ok_or_else(|| failure.clone())?;
        self.before_attempt =
            matches!(failure.stage, Stage::App | Stage::Migration).then_some((before, failure));
        Ok(fix)
    }

    /// Makes the change that the failure itself calls for.
    fn cure(&self, draft: &mut Draft, failure: &Failure) -> Option<Guess> {
        match &failure.stage {
            Stage::Port(port) => {
                let expected = draft.web_mut()?.value.port.replace(*port)?;
                Some(Guess::new(
                    "port",
                    port.to_string(),
                    format!("the app listens there, and not on {expected}"),
                ))
            }
            Stage::Download => servers::drop_unavailable(draft, failure),
            _ => CURES.iter().find_map(|cure| cure(self.evidence, draft, failure)),
        }
    }
}

type Cure = fn(&Evidence, &mut Draft, &Failure) -> Option<Guess>;

/// Those with the surest signs come first.
const CURES: &[Cure] = &[
    setup::add_library,
    setup::add_module,
    files::add,
    servers::add,
    servers::change_login,
    setup::relax,
    setup::change_python,
    setup::use_old_build_tools,
    variables::add,
];

/// Tries the next guess for the part that failed, or leaves out a part that the app can do without.
fn attempt(draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    let reason = cause(failure);
    match &failure.stage {
        Stage::App => attempt_app(draft, failure),
        Stage::Migration if !draft.alternatives.migrations.is_empty() => {
            let Guessed { value, why } = draft.alternatives.migrations.remove(0);
            let fix = Guess::new("migrations", value.text(), format!("the earlier choice failed: {reason}"));
            draft.database_mut()?.migrations = guessed(Some(value), why);
            Some(fix)
        }
        Stage::Setup(index)
            if !draft.tools.setup.get(*index)?.value.is_install() && can_skip_build(draft) =>
        {
            let step = draft.tools.setup.remove(*index).value;
            draft.doubts.push(format!("`{}` was left out, since it failed: {reason}", step.run));
            Some(Guess::new("set-up", format!("without {}", step.run), reason))
        }
        Stage::Service(name) => {
            draft.doubts.push(format!("the service `{name}` was left out, since it failed: {reason}"));
            servers::remove_service(draft, name);
            Some(Guess::new("service", format!("without {name}"), reason))
        }
        Stage::Seed => {
            let seed = draft.database_mut()?.seed.take()?.value;
            draft.doubts.push(format!("the seed `{}` was left out, since it failed: {reason}", seed.text()));
            Some(Guess::new("seed", "none", reason))
        }
        _ => None,
    }
}

/// Only an interpreted app can run without its build.
fn can_skip_build(draft: &Draft) -> bool {
    draft.tools.packages.value.first().is_some_and(|runtime| regex!("^(python|nodejs)=").is_match(runtime))
}

fn attempt_app(draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    let (reason, alternatives) = (cause(failure), &mut draft.alternatives);
    let blames_command =
        regex!(r"not found|Cannot find module|exited with code (0|126|127)\b").is_match(&failure.output);
    if !blames_command && !alternatives.variables.is_empty() {
        let variables = std::mem::take(&mut alternatives.variables);
        let names = Vec::from_iter(variables.iter().map(|it| it.value.0.as_str())).join(", ");
        variables.into_iter().for_each(|variable| draft.set(variable));
        Some(Guess::new(
            "variables",
            names,
            format!("made up for the example's placeholders, after: {reason}"),
        ))
    } else if !blames_command && !alternatives.builds.is_empty() {
        let commands = Vec::from_iter(alternatives.builds.iter().map(|it| it.value.run.as_str())).join("; ");
        draft.tools.setup.append(&mut alternatives.builds);
        Some(Guess::new("set-up", commands, format!("the project's own build, after: {reason}")))
    } else if !alternatives.starts.is_empty() {
        let Guessed { value: run, why } = alternatives.starts.remove(0);
        let web = draft.web_mut()?;
        (web.value.run, web.why) = (run.clone(), why);
        Some(Guess::new("service", run, format!("the earlier command failed: {reason}")))
    } else {
        None
    }
}

/// The line that best says what went wrong.
fn cause(failure: &Failure) -> String {
    let lines = || failure.message.lines().map(|line| line.trim_start_matches([' ', '|']));
    let named =
        lines().rfind(|line| regex!(r"^[\w.]*(Error|Exception)\b.*: |(?i:^error)|not found").is_match(line));
    sandtest_spec::clip(named.or(lines().next()).unwrap_or_default(), 160)
}
