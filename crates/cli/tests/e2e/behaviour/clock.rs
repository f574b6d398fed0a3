use std::time::{Duration, SystemTime};

use super::{Subject, perl, read_until, sh, started};

#[tokio::test]
async fn running_and_new_processes_follow_it() {
    const DECADE: Duration = Duration::from_hours(10 * 365 * 24);
    let Subject { sandbox, view, .. } = &Subject::start().await;
    let script = "my $start = time; print 'ready'; select(undef, undef, undef, 0.01) until time > $start + 1e8; print 'later'";
    let mut running = started(view, perl(script)).await;
    sandbox.set_clock_offset(DECADE.as_nanos().try_into().unwrap()).await.unwrap();
    read_until(&mut running, "later").await;

    let lead = async || {
        let theirs = Duration::from_secs(sh(view, "true; date +%s").await.trim().parse().unwrap());
        theirs.abs_diff(SystemTime::UNIX_EPOCH.elapsed().unwrap())
    };
    assert!(lead().await.abs_diff(DECADE) < Duration::from_hours(1));
    sandbox.set_clock_offset(0).await.unwrap();
    assert!(lead().await < Duration::from_hours(1));
}
