//! `run` steps, which run a command in the project's view.

use std::path::PathBuf;

use async_trait::async_trait;
use sandtest_sandbox::{Capture, Captured, Exit, Keep, Output};
use sandtest_spec::config::{Env, Run};
use sandtest_spec::read::{self, Entry, Shape, variable_names_in};
use sandtest_spec::schema::{key, map, matched, one_or_more, required, text};
use sandtest_spec::{Diagnostic, Matcher, Spanned};

use super::{Action, Attempt, CaptureInput, CaptureSource, Effect, Input, Kind, TestContext, golden};
use crate::{BODY_LIMIT, Result};

pub(super) const KIND: Kind = Kind {
    main: required("run", "A script for sh -c, or a list of arguments", || one_or_more(text())),
    keys: &[key("env", "Variables to add", || map(text())), key("stdin", "Its standard input", text)],
    expect: &[
        matched("exit", "The exit code; 0 by default"),
        matched("stdout", "The standard output"),
        matched("stderr", "The standard error"),
        matched("json", "The standard output as JSON"),
        golden::KEY,
    ],
    title_prefix: "run: ",
    read,
};

/// A command in the project's view.
#[derive(Debug)]
struct Command {
    /// The command, as typed.
    run: Run,
    /// Variables to add.
    env: Vec<(String, String)>,
    /// Its standard input.
    stdin: Option<String>,
    /// Matches the exit code; `None` means that anything but 0 fails.
    exit: Option<Matcher>,
    /// Matches the standard output as a string.
    stdout: Option<Matcher>,
    /// Matches the standard error as a string.
    stderr: Option<Matcher>,
    /// Matches the standard output as JSON.
    json: Option<Matcher>,
    /// A file that the standard output must equal.
    golden: Option<Spanned<PathBuf>>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    let Input { scope, table, main, .. } = *input;
    let run = Run::read(main)?;
    let variable = |entry: &Entry| match scope.text(&entry.value)? {
        value if value.contains('\0') => Err(entry.value.error("a variable cannot hold a zero character")),
        value => Ok((entry.key_node().parse(Env::check_name)?, value)),
    };
    let env: Vec<_> = table.or_default("env", |node| node.entries()?.iter().map(variable).collect())?;
    check_variables(input)?;
    Ok(Box::new(Command {
        run,
        env,
        stdin: table.optional("stdin", |node| scope.text(node))?,
        exit: input.matcher("exit", Shape::Integer)?,
        stdout: input.matcher("stdout", Shape::Text)?,
        stderr: input.matcher("stderr", Shape::Text)?,
        json: input.matcher("json", Shape::Any)?,
        golden: input.expect()?.and_then(|it| it.get("golden")).map(|node| scope.path(node)).transpose()?,
    }))
}

/// Refuses a test's own variable in a command, where the shell would silently make it empty.
fn check_variables(input: &Input<'_>) -> read::Result<()> {
    for part in input.main.one_or_more() {
        let script = part.scalar()?;
        let is_set = |name: &str| {
            input.table.get("env").is_some_and(|env| env.get(name).is_some())
                || script.contains(&format!("{name}="))
        };
        if let Some(name) =
            variable_names_in(script).find(|name| (input.declared.is_test_variable)(name) && !is_set(name))
        {
            return Err(Diagnostic::new(
                "a test's variables are not put into a command",
                part.span.narrow(&format!("${{{name}}}")),
            )
            .help(format!("pass it to the shell with `env: {{ {name}: \"${{{name}}}\" }}`")));
        }
    }
    Ok(())
}

#[async_trait]
impl Action for Command {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        self.golden.iter().collect()
    }

    fn effect(&self) -> Effect {
        Effect::StartsWork
    }

    fn refuse_capture(&self, source: &CaptureSource) -> Option<&'static str> {
        match source {
            CaptureSource::Text => None,
            other => other.refuse_all_but_json(),
        }
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let mut command = test.stack.command(self.run.argv()).envs(self.env.iter().cloned());
        command.kill_on_drop = true;
        let capture = Capture {
            stdin: self.stdin.clone().map(String::into_bytes),
            timeout: attempt.deadline.remaining(),
            max_bytes: BODY_LIMIT,
            keep: Keep::Tail,
        };
        match test.stack.view().await?.output(command, capture).await {
            Ok(output) => {
                check(self, &output, attempt);
                if let Some(path) = self.golden.as_ref().filter(|_| !output.timed_out)
                    && is_whole("stdout", &output.stdout, attempt)
                {
                    golden::check(path, &output.stdout.bytes, false, test, attempt).await;
                }
            }
            Err(sandtest_sandbox::Error::Refused(fault)) => attempt.fail(fault),
            Err(error) => return Err(sandtest_stack::Error::from(error).into()),
        }
        Ok(())
    }
}

fn check(step: &Command, output: &Output, attempt: &mut Attempt) {
    let (stdout, stderr) = (output.stdout.text(), output.stderr.text());
    attempt.observed = Some(output.into());
    if output.timed_out {
        return attempt.fail(format!("the command did not finish in {}", attempt.deadline));
    }
    match (&step.exit, output.exit) {
        (None, exit) if !exit.success() => attempt.fail(format!("the command {exit}")),
        // Running out of memory always fails, because no test intends `exit: { $not: 0 }` to accept it.
        (_, exit @ Exit::OutOfMemory) => attempt.fail(format!("the command {exit}")),
        (matcher, exit) => attempt.check(matcher.as_ref(), "exit", &exit.code().into()),
    }

    let needs_stdout = step.stdout.is_some() || step.json.is_some() || attempt.has_captures();
    if needs_stdout && is_whole("stdout", &output.stdout, attempt) {
        attempt.check(step.stdout.as_ref(), "stdout", &stdout.as_str().into());
        if let Some(matcher) = &step.json {
            attempt.add_mismatches(matcher.check_json(&output.stdout.bytes));
        }
    }
    if step.stderr.is_some() && is_whole("stderr", &output.stderr, attempt) {
        attempt.check(step.stderr.as_ref(), "stderr", &stderr.into());
    }
    if attempt.has_captures() {
        let json = attempt.json_to_capture(&output.stdout.bytes);
        attempt.capture(&CaptureInput {
            json: json.as_ref(),
            text: Some(&stdout),
            ..CaptureInput::default()
        });
    }
}

/// Whether `output` is complete. Truncated output fails the step, because a part proves nothing about the
/// whole.
fn is_whole(name: &str, output: &Captured, attempt: &mut Attempt) -> bool {
    if output.is_cut() {
        attempt.fail(format!("{name} is larger than the limit of {} MiB", BODY_LIMIT >> 20));
    }
    !output.is_cut()
}
