//! `run` steps.

use sandtest_sandbox::{Capture, Captured, Exit, Keep, Output};
use sandtest_spec::suite::{CaptureInput, Command};
use sandtest_stack::Stack;

use super::Attempt;
use super::request::json_to_capture;
use crate::{BODY_LIMIT, Result};

pub(super) async fn run(stack: &Stack, step: &Command, attempt: &mut Attempt) -> Result<()> {
    let mut command = stack.command(step.run.argv()).envs(step.env.iter().cloned());
    command.kill_on_drop = true;
    let capture = Capture {
        stdin: step.stdin.clone().map(String::into_bytes),
        timeout: attempt.deadline.remaining(),
        max_bytes: BODY_LIMIT,
        keep: Keep::Tail,
    };
    match stack.view().await?.output(command, capture).await {
        Ok(output) => check(step, &output, attempt),
        Err(sandtest_sandbox::Error::Refused(fault)) => attempt.fail(fault),
        Err(lost) => return Err(sandtest_stack::Error::from(lost).into()),
    }
    Ok(())
}

fn check(step: &Command, output: &Output, attempt: &mut Attempt) {
    let (stdout, stderr) = (output.stdout.text(), output.stderr.text());
    attempt.observed = Some(output.into());
    if output.timed_out {
        return attempt.fail(format!("the command did not finish in {}", attempt.deadline));
    }
    match (&step.exit, output.exit) {
        (None, exit) if !exit.success() => attempt.fail(format!("the command {exit}")),
        // No test means to accept this with `exit: { $not: 0 }`.
        (_, exit @ Exit::OutOfMemory) => attempt.fail(format!("the command {exit}")),
        (matcher, exit) => attempt.check(matcher.as_ref(), "exit", &exit.code().into()),
    }

    let needs_stdout = step.stdout.is_some() || step.json.is_some() || attempt.has_captures();
    if needs_stdout && is_whole("stdout", &output.stdout, attempt) {
        attempt.check(step.stdout.as_ref(), "stdout", &stdout.as_str().into());
        if let Some(matcher) = &step.json {
            attempt.note(matcher.check_json(&output.stdout.bytes));
        }
    }
    if step.stderr.is_some() && is_whole("stderr", &output.stderr, attempt) {
        attempt.check(step.stderr.as_ref(), "stderr", &stderr.into());
    }
    if attempt.has_captures() {
        let json = json_to_capture(&output.stdout.bytes, attempt);
        attempt.capture(&CaptureInput {
            json: json.as_ref(),
            text: Some(&stdout),
            ..CaptureInput::default()
        });
    }
}

/// A part of the output proves nothing about the whole, so a cut fails the step.
fn is_whole(name: &str, output: &Captured, attempt: &mut Attempt) -> bool {
    if output.is_cut() {
        attempt.fail(format!("{name} is larger than the limit of {} MiB", BODY_LIMIT >> 20));
    }
    !output.is_cut()
}
