//! The soak: many cycles of create, use and remove, eight at once, with a fault in most of them.
//!
//! It runs in PID and mount namespaces of its own. So every process that it can see or kill descends
//! from it, its disks are its own, and whatever is left there has leaked. `docs/internals/soak.md` has the settings.

mod cycle;
mod downloads;
mod fault;
mod leaks;
mod site;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;

use self::cycle::{Cycle, Kind};
use self::fault::{Fault, Victim};
use self::leaks::Cgroup;
use self::site::Sites;
use crate::support::skip;

const AT_ONCE: usize = 8;
/// After this many cycles, all lanes rest and we look for leaks.
const BATCH: u64 = 100;
/// Set for the test's second self, inside the namespaces, to the folder that it works in.
const INSIDE: &str = "SANDTEST_SOAK_INSIDE";

/// The shell stays as the first process, to reap the keepers, which are orphans.
const UNSHARE: &str = r#"
[ "$(id -u)" = 0 ] || user=--map-root-user
exec unshare $user --mount --pid --fork --mount-proc --kill-child sh -c '"$@"; exit' sh "$@"
"#;

/// Cycles are dealt from this, shuffled anew each time that it runs out, so a short soak meets every fault.
const DECK: &[(Kind, Option<Fault>)] = {
    use Fault::{CutDownload, FullDisk, Kill};
    use Kind::{Image, Named, Package, Throwaway};
    use Victim::{Agent, App, Client, Keeper, Postgres, PostgresChild};
    &[
        (Throwaway, None),
        (Throwaway, None),
        (Throwaway, Some(Kill(Client))),
        (Throwaway, Some(Kill(Agent))),
        (Throwaway, Some(Kill(Postgres))),
        (Throwaway, Some(Kill(PostgresChild))),
        (Throwaway, Some(Kill(App))),
        (Throwaway, Some(FullDisk)),
        (Named, None),
        (Named, Some(Kill(Client))),
        (Named, Some(Kill(Keeper))),
        (Named, Some(Kill(Keeper))),
        (Named, Some(Kill(Agent))),
        (Named, Some(Kill(Postgres))),
        (Named, Some(Kill(PostgresChild))),
        (Named, Some(Kill(App))),
        (Named, Some(FullDisk)),
        (Image, Some(CutDownload)),
        (Image, Some(Kill(Client))),
        (Image, Some(FullDisk)),
        (Package, Some(CutDownload)),
        (Package, Some(Kill(Client))),
        (Package, Some(FullDisk)),
    ]
};

#[test]
#[ignore = "tier: soak"]
fn no_fault_hangs_leaks_poisons_a_cache_or_passes() {
    if let Some(folder) = std::env::var_os(INSIDE) {
        return soak(Path::new(&folder));
    }
    if !["/usr/lib/postgresql", "/usr/bin/python3"].iter().all(|path| Path::new(path).exists()) {
        return skip("the soak needs the host's own Postgres and Python");
    }
    let (folder, cgroup) = (tempfile::tempdir().unwrap(), Cgroup::create());
    let (output, input) = std::io::pipe().unwrap();
    let mut inside = Command::new("setpriv")
        .args(["--pdeathsig", "KILL", "sh", "-c", UNSHARE, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "soak::no_fault_hangs_leaks_poisons_a_cache_or_passes"])
        .args(["--ignored", "--nocapture"])
        .env(INSIDE, folder.path())
        .envs(cgroup.as_ref().map(Cgroup::variable))
        .stdout(input.try_clone().unwrap())
        .stderr(input)
        .spawn()
        .unwrap();
    let mut has_run = false;
    for line in BufReader::new(output).lines().map(Result::unwrap) {
        has_run |= line.contains(" 1 passed");
        println!("{line}");
    }
    assert!(inside.wait().unwrap().success() && has_run, "the soak failed");
}

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(format!("SANDTEST_SOAK_{name}")).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("SANDTEST_SOAK_{name} cannot be `{text}`")))
}

#[derive(Default)]
struct Tally {
    /// How often each fault has struck.
    struck: BTreeMap<Fault, u32>,
    failures: Vec<String>,
}

fn soak(folder: &Path) {
    let (cycles, seed) = (setting("CYCLES").unwrap_or(2 * DECK.len() as u64), setting("SEED").unwrap_or(1));
    let (sites, started) = (Sites::new(folder, seed), Instant::now());
    let baseline = leaks::Baseline::take();
    let tally = Mutex::new(Tally::default());
    for first in (0..cycles).step_by(BATCH.try_into().unwrap()) {
        let last = cycles.min(first + BATCH);
        run_batch(first..last, seed, &sites, &tally);
        let mut tally = tally.lock().unwrap();
        tally.failures.extend(baseline.leaks(&sites));
        assert!(tally.failures.is_empty(), "with seed {seed}:\n\n{}", tally.failures.join("\n\n"));
        println!("{last} cycles in {:.0?}", started.elapsed());
    }
    let struck = tally.into_inner().unwrap().struck;
    println!("seed {seed}; faults that struck: {struck:?}");
    if cycles >= 2 * DECK.len() as u64 {
        for fault in DECK.iter().filter_map(|(_, fault)| *fault) {
            assert!(struck.contains_key(&fault), "{fault:?} never struck, so nothing was shown about it");
        }
    }
}

fn run_batch(numbers: Range<u64>, seed: u64, sites: &Sites, tally: &Mutex<Tally>) {
    let numbers = Mutex::new(numbers);
    let next = || numbers.lock().unwrap().next();
    let lane = || {
        while let Some(number) = next() {
            let (kind, fault) = deal(number, seed);
            let mut cycle = Cycle::new(number, dice(seed, number), fault, sites);
            let verdict = cycle.run(kind);
            let mut tally = tally.lock().unwrap();
            if let Some(fault) = fault.filter(|_| cycle.was_struck()) {
                *tally.struck.entry(fault).or_default() += 1;
            }
            let account = format!("cycle {number}, {kind:?}, {fault:?}:\n{}", cycle.diary());
            match verdict {
                Err(why) => tally.failures.push(format!("{account}\nFAILED: {why}")),
                Ok(()) if setting("VERBOSE") == Some(1) => println!("{account}"),
                Ok(()) => {}
            }
        }
    };
    std::thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(lane))));
}

fn deal(number: u64, seed: u64) -> (Kind, Option<Fault>) {
    let (mut deck, size) = (DECK.to_vec(), DECK.len() as u64);
    dice(!seed, number / size).shuffle(&mut deck);
    deck[usize::try_from(number % size).unwrap()]
}

/// A cycle's choices depend on the seed and its number alone. Where a fault lands also depends on timing.
fn dice(seed: u64, number: u64) -> fastrand::Rng {
    fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ number).fork()
}
