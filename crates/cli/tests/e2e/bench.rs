//! The benchmark still runs. Its figures mean nothing here, on a busy machine and an unoptimised binary.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::{Project, Tester, repository};

#[test]
#[ignore = "tier: bench"]
fn every_row_gives_a_result() {
    let project = Project::new(&[]);
    let mut bench = Command::new("python3");
    bench.args(["-B", "bench/run.py", "--quick", "--binary"]).arg(Tester::Caller.binary(project.path()));
    // Each of its commands has a deadline, and together they may outlast ours.
    let output = bench.env_remove("SANDTEST_BENCH_IMAGE").current_dir(repository()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let table = String::from_utf8(output.stdout).unwrap();
    let rows = table.lines().filter_map(|line| line.strip_prefix("| ")?.split(' ').next());
    let expected =
        "Row 1 2 3 4 5 6 7 8 9 10 11 case edit fresh fresh-small jobs recipe rerun resources scale suite trace"
            .split(' ');
    assert_eq!(BTreeSet::from_iter(rows), BTreeSet::from_iter(expected));
}
