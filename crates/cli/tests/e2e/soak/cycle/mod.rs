//! One cycle: its commands, its fault, and the recovery from that.

mod command;

use std::path::PathBuf;
use std::sync::MutexGuard;

use self::command::Expect;
use super::downloads::{Server, tag};
use super::fault::{Fault, Process, Victim, settles};
use super::site::{Site, Sites};

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// `test`.
    Throwaway,
    /// `up`, one of the [`USES`], and `down`.
    Named,
    /// `run` on an image that has to be pulled.
    Image,
    /// `run` with a package that has to be fetched.
    Package,
}

/// Why a cycle failed.
type Verdict<T = ()> = Result<T, String>;
type Step = (&'static [&'static str], Expect<'static>);

const UP: Step = (&["up"], Expect::Anything);
const DOWN: Step = (&["down"], Expect::Anything);
/// They share one stack, so every process that dies during the run matters to its verdict.
const SOUND_TESTS: Step =
    (&["test", "--json", "--reset=database", "tests/sound.sandtest.yaml"], Expect::Tests { doomed: false });
/// Each has a fresh stack.
const ALL_TESTS: Step = (&["test", "--json"], Expect::Tests { doomed: true });
const ADD: Step = (&["request", "GET", "/add"], Expect::Output("102"));
const COUNT: Step = (&["psql", "-XAtc", "select count(*) from items"], Expect::Output("102\n"));

const USES: &[&[Step]] = &[
    &[SOUND_TESTS],
    &[SOUND_TESTS],
    &[ALL_TESTS],
    &[(
        &["exec", "--", "sh", "-ec", "cp built/numbers /tmp; wc -l < /tmp/numbers"],
        Expect::Output("50000\n"),
    )],
    &[(&["restart"], Expect::Anything), ADD],
    &[ADD, (&["stop"], Expect::NoWarning), UP, COUNT],
    &[
        ADD,
        (&["snapshot", "one"], Expect::Anything),
        (&["reset"], Expect::Anything),
        (&["reset", "one"], Expect::Anything),
        COUNT,
    ],
];

pub struct Cycle<'a> {
    number: u64,
    dice: fastrand::Rng,
    fault: Option<Fault>,
    sites: &'a Sites,
    site: Site,
    _disk: Option<MutexGuard<'a, Site>>,
    project: PathBuf,
    /// What a named stack of this cycle is called.
    name: String,
    /// Given to each command after its first word.
    options: Vec<String>,
    mirror: Option<String>,
    was_struck: bool,
    /// Whether the fault excuses a command that fails now.
    is_troubled: bool,
    diary: Vec<String>,
}

impl<'a> Cycle<'a> {
    pub fn new(number: u64, dice: fastrand::Rng, fault: Option<Fault>, sites: &'a Sites) -> Self {
        let disk = (fault == Some(Fault::FullDisk)).then(|| sites.cramped.lock().unwrap());
        let site = disk.as_deref().unwrap_or(&sites.roomy).clone();
        Self {
            project: site.project(number),
            name: format!("soak-{number}"),
            options: Vec::new(),
            mirror: None,
            was_struck: false,
            is_troubled: false,
            diary: Vec::new(),
            _disk: disk,
            number,
            dice,
            fault,
            sites,
            site,
        }
    }

    pub fn was_struck(&self) -> bool {
        self.was_struck
    }

    /// All that it did.
    pub fn diary(&self) -> String {
        self.diary.join("\n")
    }

    pub fn run(&mut self, kind: Kind) -> Verdict {
        let verdict = match kind {
            Kind::Throwaway => self.throwaway(),
            Kind::Named => self.named(),
            Kind::Image | Kind::Package => self.download(kind),
        };
        self.heal();
        if verdict.is_err() && matches!(kind, Kind::Named) {
            // Or it would be reported again, as a leak.
            self.step(DOWN, None).ok();
        }
        verdict
    }

    fn heal(&mut self) {
        self.is_troubled = false;
        if self.fault == Some(Fault::FullDisk) {
            self.site.free_disk();
        }
    }

    /// After a kill, the cycles that share this one's project show that its caches are sound.
    fn throwaway(&mut self) -> Verdict {
        let tests = if self.dice.u8(..4) == 0 { ALL_TESTS } else { SOUND_TESTS };
        self.step(tests, self.fault)?;
        if self.fault == Some(Fault::FullDisk) {
            self.heal();
            self.step(SOUND_TESTS, None)?;
        }
        Ok(())
    }

    fn named(&mut self) -> Verdict {
        self.options = vec!["--name".into(), self.name.clone()];
        let steps = [&[UP], self.dice.choice(USES).copied().unwrap(), &[DOWN]].concat();
        let spares_down = self.dice.u8(..3) > 0;
        let target = self.dice.usize(..steps.len() - usize::from(spares_down));
        for (index, step) in steps.into_iter().enumerate() {
            let is_due = index >= target && !self.was_struck;
            let went_well = self.step(step, self.fault.filter(|_| is_due))?;
            // Whatever succeeds on a full disk must be right, so that goes on for as long as it can.
            if !went_well || (self.was_struck && self.fault != Some(Fault::FullDisk)) {
                break;
            }
        }
        if !self.was_struck {
            return Ok(());
        }
        if self.dice.u8(..3) > 0 {
            self.heal();
            self.await_keeper()?;
            self.step(UP, None)?;
            self.step((&["reset"], Expect::Anything), None)?;
            self.step((COUNT.0, Expect::Output("101\n")), None)?;
            self.step(SOUND_TESTS, None)?;
        }
        // It must work on a full disk too, since it is how a user makes room.
        self.is_troubled = false;
        self.step((DOWN.0, Expect::Removal), None).map(drop)
    }

    /// A keeper learns of its agent's death a moment after we do.
    fn await_keeper(&self) -> Verdict {
        let has_noticed = || Process::family(None, &self.name).len() != 1;
        match self.fault != Some(Fault::Kill(Victim::Agent)) || settles(has_noticed) {
            true => Ok(()),
            false => Err("the keeper outlives its agent".into()),
        }
    }

    fn download(&mut self, kind: Kind) -> Verdict {
        let payload: String = std::iter::repeat_with(|| self.dice.alphanumeric()).take(100_000).collect();
        let (server, arguments): (_, &[&str]) = if let Kind::Image = kind {
            let server = Server::of_image(&payload);
            self.options = vec![format!("--image={}/soak:{}", server.address, tag(&payload))];
            (server, &["run", "--bare", "--", "/bin/cat", "/payload"])
        } else {
            let server = Server::of_package(&payload);
            self.options = vec![format!("--package=soak=={}", tag(&payload))];
            self.mirror = Some(format!("http://{}", server.address));
            (server, &["run", "--bare", "--", "sh", "-c", r#"cat "$(command -v payload)""#])
        };
        let step = (arguments, Expect::Output(&payload));
        if self.fault == Some(Fault::CutDownload) {
            server.cut(self.dice.u8(1..8), self.dice.fork());
            self.is_troubled = true;
            self.step(step, None)?;
            self.was_struck = server.mend() > 0;
        } else {
            self.step(step, self.fault)?;
        }
        self.heal();
        self.step(step, None).map(drop)
    }
}
