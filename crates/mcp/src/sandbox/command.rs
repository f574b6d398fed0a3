//! Running a command to its end.

use std::time::Duration;

use sandtest_sandbox::{
    Capture, Captured, Channel, Command, Exit, Keep, Output, ResourceLimit, TerminalSize,
};
use sandtest_stack::{Name, Record, Stack, Status, StopMode, Up};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::content::{byte_limit, bytes};
use super::create::Defaults;
use super::logs::Logger;
use super::{Labels, NameArg, lifecycle};
use crate::call::{Call, Cleanup};
use crate::connections::{Connected, STOP_TIMEOUT};
use crate::failure::{Code, Failure, Result};
use crate::tool::Effect::Changes;
use crate::tool::Tool;
use crate::utf8::complete_utf8_len;

/// The time limit for a `timeout` of 0, and the cap on any other.
const MAX_TIMEOUT: Duration = Duration::from_hours(24);
const TERMINAL: TerminalSize = TerminalSize { rows: 24, columns: 80 };

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "sandbox_shell",
            Changes,
            shell,
            "Run a shell script in a sandbox. Returns when the shell exits; background jobs go on. Each call \
             is a new shell.",
        ),
        Tool::new("sandbox_exec", Changes, exec, "Run a program in a sandbox, with no shell in between."),
    ]
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Options {
    cwd: Option<String>,
    workdir: Option<String>,
    env: Labels,
    user: Option<String>,
    pub tty: bool,
    /// Seconds, after which its process group is killed
    #[schemars(range(min = 0))]
    timeout: Option<f64>,
    timeout_ms: Option<u64>,
    rlimits: Vec<Rlimit>,
    stdin: Option<String>,
    stdin_base64: Option<String>,
    /// How much to keep of each output
    pub max_bytes: Option<usize>,
    start_if_stopped: bool,
    /// Do not stop again what `startIfStopped` started
    keep_running: bool,
    pub treat_non_zero_as_error: bool,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
pub(super) struct Rlimit {
    resource: String,
    soft: u64,
    hard: Option<u64>,
}

impl From<Rlimit> for ResourceLimit {
    fn from(Rlimit { resource, soft, hard }: Rlimit) -> Self {
        Self { resource, soft, hard: hard.unwrap_or(soft) }
    }
}

/// What to run.
pub(super) enum Program {
    Arguments(Vec<String>),
    /// A script for `shell`, or else for the sandbox's default shell.
    Script {
        script: String,
        shell: Option<String>,
    },
}

impl Options {
    pub fn take_stdin(&mut self, call: &Call) -> Result<Option<Vec<u8>>> {
        bytes(call, "stdin", self.stdin.take(), self.stdin_base64.take())
    }

    /// The time that the agent gave the command, if it gave any.
    pub fn time_limit(&self, call: &Call) -> Option<Duration> {
        let given = match self.timeout_ms {
            Some(milliseconds) => {
                call.warn_of_unused("timeout", &self.timeout);
                Duration::from_millis(milliseconds)
            }
            None => Duration::try_from_secs_f64(self.timeout?).unwrap_or(MAX_TIMEOUT),
        };
        Some(if given.is_zero() { MAX_TIMEOUT } else { given.min(MAX_TIMEOUT) })
    }

    /// Connects to the sandbox. If it was started only for this command, the returned cleanup stops it again.
    pub async fn connect(&self, call: &Call, name: &Name) -> Result<(Connected, Option<Cleanup>)> {
        let mut stop = None;
        if self.start_if_stopped {
            let record = Record::get(&call.store, name)?;
            let started = record.status != Status::Running
                && lifecycle::resume(call, &record).await? != Up::AlreadyRunning;
            if started && !self.keep_running {
                let (cleanup_call, name) = (call.clone(), name.clone());
                let stop_mode = StopMode::Within(STOP_TIMEOUT);
                stop = Some(call.on_drop(async move { cleanup_call.stop(&name, stop_mode).await.map(drop) }));
            }
        }
        Ok((call.connect(name).await?, stop))
    }

    pub async fn command(
        &self,
        call: &Call,
        stack: &Stack,
        defaults: Defaults,
        program: Program,
    ) -> Result<Command> {
        let mut command = stack.command(match program {
            Program::Arguments(argv) => argv,
            Program::Script { script, shell } => {
                vec![shell.or(defaults.shell).unwrap_or_else(|| "sh".to_owned()), "-c".to_owned(), script]
            }
        });
        if let (Some(scripts), Some(path)) = (defaults.scripts_folder, command.env.get_mut("PATH")) {
            *path = format!("{scripts}:{path}");
        }
        command.env.extend(self.env.clone());
        if self.cwd.is_some() {
            call.warn_of_unused("workdir", &self.workdir);
        }
        if let Some(cwd) = self.cwd.as_ref().or(self.workdir.as_ref()) {
            command.cwd = Some(stack.info().workdir.join(cwd));
        }
        if let Some(user) = &self.user {
            command.user = Some(stack.view().await?.find_user(user).await?);
        }
        command.terminal = self.tty.then_some(TERMINAL);
        let is_replaced = |usual: &Rlimit| {
            self.rlimits.iter().any(|own| own.resource.eq_ignore_ascii_case(&usual.resource))
        };
        let usual = defaults.rlimits.into_iter().filter(|usual| !is_replaced(usual));
        command.limits = usual.chain(self.rlimits.clone()).map(Into::into).collect();
        Ok(command)
    }
}

#[derive(Deserialize, JsonSchema)]
struct ShellArgs {
    #[serde(flatten)]
    sandbox: NameArg,
    command: String,
    /// Default `sh`
    shell: Option<String>,
    #[serde(flatten)]
    options: Options,
}

async fn shell(call: Call, ShellArgs { sandbox, command, shell, options }: ShellArgs) -> Result<Value> {
    run(&call, &sandbox.parse()?, Program::Script { script: command, shell }, options).await
}

#[derive(Deserialize, JsonSchema)]
struct ExecArgs {
    #[serde(flatten)]
    sandbox: NameArg,
    command: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(flatten)]
    options: Options,
}

async fn exec(call: Call, ExecArgs { sandbox, command, args, options }: ExecArgs) -> Result<Value> {
    run(&call, &sandbox.parse()?, Program::Arguments([vec![command], args].concat()), options).await
}

async fn run(call: &Call, name: &Name, program: Program, mut options: Options) -> Result<Value> {
    let capture = Capture {
        stdin: options.take_stdin(call)?,
        timeout: options.time_limit(call).unwrap_or(call.settings.default_timeout),
        max_bytes: byte_limit(call, options.max_bytes),
        keep: Keep::Head,
    };
    let (Connected { stack, view, record }, stop) = options.connect(call, name).await?;
    let output = async {
        let command = options.command(call, &stack, Defaults::of(&record.plan)?, program).await?;
        let piped_stdin = capture.stdin.is_some();
        let process = view.spawn(Command { piped_stdin, kill_on_drop: true, ..command }).await?;
        let logger = Logger::new(&stack, process.control.pid(), options.tty);
        let output = process.output(capture.clone()).await?;
        for (channel, captured) in [(Channel::Stdout, &output.stdout), (Channel::Stderr, &output.stderr)] {
            if let Err(error) = logger.write(channel, &captured.bytes).await {
                call.warn(format!("the output is not in the sandbox's log: {error}"));
            }
        }
        Result::<_>::Ok(output)
    };
    let output = output.await;
    if let Some(stop) = stop {
        stop.now().await?;
    }
    let output = output?;
    let data = describe(call, &output, &format!("the command in sandbox `{name}`"), capture.timeout)?;
    if options.treat_non_zero_as_error && !output.success() {
        return Err(
            Failure::with_code(Code::ExecFailed, format!("the command {}", output.exit)).details(data)
        );
    }
    Ok(data)
}

/// Builds the result of a command that ran with the limit `timeout`. `what` names the command in messages.
pub(super) fn describe(call: &Call, output: &Output, what: &str, timeout: Duration) -> Result<Value> {
    let text = |field, captured: &Captured| {
        let whole = if captured.is_cut() { complete_utf8_len(&captured.bytes) } else { captured.bytes.len() };
        call.note_cut(field, whole, captured.total);
        String::from_utf8_lossy(&captured.bytes[..whole]).into_owned()
    };
    let data = json!({
        "stdout": text("stdout", &output.stdout),
        "stderr": text("stderr", &output.stderr),
        "exitCode": exit_code(output.exit),
        "success": output.success(),
    });
    if output.timed_out {
        let message = format!(
            "{what} timed out after {} and was killed; give it more time, or use sandbox_exec_start",
            sandtest_runner::report::duration(timeout)
        );
        return Err(Failure::new(message).details(data));
    }
    if !matches!(output.exit, Exit::Code(_)) {
        call.warn(format!("the command {}", output.exit));
    }
    Ok(data)
}

pub(super) fn exit_code(exit: Exit) -> i32 {
    match exit {
        Exit::Code(code) => code,
        Exit::Signal(_) | Exit::OutOfMemory => -1,
    }
}
