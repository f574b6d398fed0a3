//! Running one command of a cycle, striking it, and judging what it said.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Cycle, Verdict};
use crate::soak::fault::{Fault, Process, Victim};
use crate::support::{Outcome, Run, Running};

/// A command that takes longer hangs.
const DEADLINE: Duration = Duration::from_secs(100);
/// Until we know better.
const USUAL_DURATION: Duration = Duration::from_millis(500);
const SOUND_TESTS: usize = 3;

/// What a command must have done if it says that it succeeded.
#[derive(Clone, Copy)]
pub enum Expect<'a> {
    Anything,
    NoWarning,
    Output(&'a str),
    /// The stack is gone, or there was none.
    Removal,
    /// The sound tests have passed, and the doomed one has failed if it was among them.
    Tests {
        doomed: bool,
    },
}

impl Cycle<'_> {
    /// Returns whether the command did its work. That it did not is no error while the cycle is troubled.
    pub(super) fn step(&mut self, step: (&[&str], Expect<'_>), fault: Option<Fault>) -> Verdict<bool> {
        let (arguments, expect) = step;
        let [begun, gate] = ["begun", "open"].map(|what| self.site.signal(self.number, what));
        for signal in [&begun, &gate] {
            fs::remove_file(signal).ok();
        }
        let mut command = self.site.sandtest(&self.project);
        command.arg(arguments[0]).args(&self.options).args(&arguments[1..]);
        command.env("CYCLE", self.number.to_string());
        command.envs(self.mirror.iter().map(|url| ("SANDTEST_CONDA_MIRROR", url)));
        self.diary.push(format!("$ sandtest {}", arguments.join(" ")));

        let kind = format!("{} {}", arguments[0], self.options.len());
        let usual = self.sites.durations.lock().unwrap().get(&kind).copied().unwrap_or(USUAL_DURATION);
        let (started, mut running) = (Instant::now(), command.start());
        let mut struck_tests = false;
        if let Some(fault) = fault {
            // Tests take a small part of a command's time, and deserve more of the faults.
            if matches!(expect, Expect::Tests { .. }) && self.dice.bool() {
                self.wait(&mut running, started, || begun.exists())?;
                std::thread::sleep(usual.mul_f64(self.dice.f64() / 8.0));
            } else {
                let delay = usual.mul_f64(self.dice.f64());
                self.wait(&mut running, started, || started.elapsed() >= delay)?;
            }
            // The victim may be yet to start. A stack that outlives the command can still be struck.
            loop {
                let has_ended = running.child.try_wait().unwrap().is_some();
                struck_tests = begun.exists();
                if self.strike(fault, Some(running.child.id()).filter(|_| !has_ended)) || has_ended {
                    break;
                }
                let pause = Instant::now();
                self.wait(&mut running, started, || pause.elapsed() > Duration::from_millis(5))?;
            }
        }
        // The last test waits for this, so any fault has struck before the run's last check.
        fs::write(gate, "").unwrap();
        self.wait(&mut running, started, || false)?;
        if fault.is_none() {
            self.sites.durations.lock().unwrap().insert(kind, started.elapsed());
        }

        let outcome = running.finish();
        let Outcome { code, stdout, stderr } = &outcome;
        self.diary.push(format!("exit {code} after {:.1?}\n{stdout:.3000}{stderr:.3000}", started.elapsed()));
        // With `--name`, the victim may belong to the running stack, which the tests do not use.
        if let Some(Fault::Kill(victim)) = fault
            && struck_tests
            && self.was_struck
            && self.options.is_empty()
        {
            check_noticed(victim, &outcome)?;
        }
        self.judge(expect, &outcome)
    }

    /// Waits until the command has ended or `enough` is true.
    fn wait(&self, running: &mut Running, started: Instant, enough: impl Fn() -> bool) -> Verdict {
        while running.child.try_wait().unwrap().is_none() && !enough() {
            if started.elapsed() > DEADLINE {
                let family = Process::family(Some(running.child.id()), &self.name);
                return Err(format!("it hangs:\n{}{}{family:#?}", running.stdout(), running.stderr()));
            }
            std::thread::sleep(Duration::from_millis(4));
        }
        Ok(())
    }

    fn strike(&mut self, fault: Fault, client: Option<u32>) -> bool {
        let deed = match fault {
            Fault::Kill(victim) => victim.kill(client, &self.name, &mut self.dice.clone()),
            Fault::FullDisk => Some(self.site.fill_disk(&mut self.dice)),
            Fault::CutDownload => unreachable!("the server does that"),
        };
        (self.was_struck, self.is_troubled) = (deed.is_some(), deed.is_some());
        self.diary.extend(deed);
        self.was_struck
    }

    fn judge(&self, expect: Expect<'_>, outcome: &Outcome) -> Verdict<bool> {
        let Outcome { code, stdout, stderr } = outcome;
        let was_killed = *code == -9 && self.fault == Some(Fault::Kill(Victim::Client));
        ensure(!stderr.contains("panicked") && (*code >= 0 || was_killed), "it crashed")?;
        let is_right = match expect {
            Expect::Anything => *code == 0,
            Expect::NoWarning => *code == 0 && stderr.is_empty(),
            Expect::Output(text) => *code == 0 && stdout == text,
            Expect::Removal => *code == 0 || (*code == 2 && stderr.contains("not found")),
            Expect::Tests { doomed } => {
                let (passed, failed) = (tests_that("passed", stdout), tests_that("failed", stdout));
                ensure(!passed.iter().any(|name| name == "doomed"), "the doomed test passed")?;
                let counts = (passed.len(), failed.len(), *code);
                counts == (SOUND_TESTS, doomed.into(), doomed.into())
            }
        };
        if !is_right {
            // `request` succeeds whatever the status is, and `stop` whenever the stack has stopped.
            let owns_up = stderr.starts_with("500 ") || stderr.contains("did not stop cleanly");
            ensure(*code != 0 || owns_up, "it claims a success that it did not have")?;
            ensure(self.is_troubled, "it failed, and no fault excuses that")?;
            ensure(was_killed || !stdout.is_empty() || !stderr.is_empty(), "it failed without a word")?;
        }
        Ok(is_right)
    }
}

/// The victim died after a run's first request and before its last check.
fn check_noticed(victim: Victim, outcome: &Outcome) -> Verdict {
    let is_pass = outcome.code == 0 || outcome.stdout.contains(r#""verdict":"passed""#);
    // Postgres may get over that between two tests. Then each test has had a sound database.
    let was_mended = victim == Victim::PostgresChild && outcome.stdout.contains("restored in full");
    ensure(outcome.code != 2, "the fault was reported as the user's mistake")?;
    ensure(!is_pass || was_mended, "the fault was reported as a pass")
}

fn tests_that(outcome: &str, json_lines: &str) -> Vec<Value> {
    // A killed client may have left half a line.
    let events = json_lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events.filter(|event| event["outcome"] == outcome).map(|mut event| event["name"].take()).collect()
}

fn ensure(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}
