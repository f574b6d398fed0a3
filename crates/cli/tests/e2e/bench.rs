//! The benchmark still runs. Its figures mean nothing here, on a busy machine and an unoptimised binary.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::{Project, Run, Tester, repository};

#[test]
#[ignore = "tier: bench"]
fn every_row_gives_a_result() {
    let project = Project::new(&[]);
    let mut bench = Command::new("python3");
    bench.args(["-B", "bench/run.py", "--quick", "--binary"]).arg(Tester::Caller.binary(project.path()));
    let table = bench.env_remove("SANDTEST_BENCH_IMAGE").current_dir(repository()).run().succeeds().stdout;
    let rows = table.lines().filter_map(|line| line.strip_prefix("| ")?.split(' ').next());
    let expected = "Row 1 2 3 4 5 6 7 8 9 10 11 jobs recipe restart scale trace".split(' ');
    assert_eq!(BTreeSet::from_iter(rows), BTreeSet::from_iter(expected));
}
