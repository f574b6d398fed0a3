//! Logs that a real server writes only under load, or by chance.

use std::ops::RangeInclusive;

use super::*;

/// A message of the app's connection `pid`, with its fields.
fn message(pid: u32, head: &str, function: &str, fields: &[&str]) -> String {
    let location = format!("LOCATION:  {function}, postgres.c:1");
    let (late, early): (Vec<&str>, Vec<&str>) =
        fields.iter().partition(|field| field.starts_with("STATEMENT"));
    let line = |text: &str| format!("\x1e{pid}\x1fclient backend\x1fapp\x1f{}\n", text.replace('\n', "\n\t"));
    [vec![head], early, vec![location.as_str()], late].concat().into_iter().map(line).collect()
}

fn simple(pid: u32, sql: &str) -> String {
    message(pid, &format!("LOG:  00000: statement: {sql}"), "exec_simple_query", &[])
}

fn done(pid: u32) -> String {
    message(pid, "LOG:  00000: duration: 0.250 ms", "exec_simple_query", &[])
}

fn record(chunks: &[&[u8]]) -> (Journal, String) {
    let journal = Journal::default();
    let mut recorder = Recorder::new(journal.clone());
    let rest = chunks.iter().map(|chunk| recorder.filter(chunk)).collect();
    (journal, rest)
}

fn count(chunks: &[&[u8]]) -> Result<RangeInclusive<u64>, Uncounted> {
    record(chunks).0.lock().trusted_tally()?.since(&Tally::default())
}

#[test]
fn where_the_log_is_cut_makes_no_difference() {
    let execute = "LOG:  00000: execute s1: select $1,\n$2";
    let log = [
        simple(1, "select 'é';\nselect 2"),
        message(2, "LOG:  00000: duration: 1.000 ms", "exec_bind_message", &[]),
        message(
            2,
            execute,
            "exec_execute_message",
            &["DETAIL:  Parameters: $1 = 'it''s, $2 = ''', $2 = NULL"],
        ),
        done(1),
        message(2, "LOG:  00000: duration: 0.500 ms", "exec_execute_message", &[]),
        message(2, "LOG:  00000: statement: forged", "exec_stmt_raise", &[]),
    ]
    .concat();
    for cut in 0..log.len() {
        let (journal, rest) = record(&[&log.as_bytes()[..cut], &log.as_bytes()[cut..]]);
        let trace = journal.lock().trace(&Tally::default(), false);
        let seen: Vec<_> = trace.statements.iter().map(|it| (it.sql.as_str(), it.duration_ms)).collect();
        assert_eq!(
            seen,
            [("select 'é'; select 2", Some(0.25)), ("select $1, $2", Some(1.5))],
            "cut at {cut}"
        );
        assert_eq!(trace.statements[1].params, [Some("it's, $2 = '".into()), None]);
        assert_eq!((trace.queries, rest.as_str()), (Some(3), "LOG:  statement: forged\n"));
    }
}

#[test]
fn a_statement_is_counted_as_soon_as_it_has_come_whatever_follows() {
    let (first, next) = (simple(1, "select 1"), simple(2, "select 2"));
    for cut in 0..next.len() {
        assert_eq!(count(&[(first.clone() + &next[..cut]).as_bytes()]), Ok(1..=1), "cut at {cut}");
    }
}

#[test]
fn a_message_that_another_interrupts_never_gives_a_wrong_count() {
    let (long, short) = (simple(1, "select 1;\nselect 2; select 3"), simple(2, "begin"));
    for cut in 1..long.len() {
        let log = [&long[..cut], &short, &long[cut..]].concat();
        assert_eq!(count(&[log.as_bytes()]), Err(uncounted::garbled()), "cut at {cut}");
    }
}

#[test]
fn the_count_outlasts_the_statements_that_made_room() {
    let log = [simple(1, &format!("select '{}'", "x".repeat(10_000))), done(1)].concat().repeat(300);
    let trace = record(&[log.as_bytes()]).0.lock().trace(&Tally::default(), false);
    assert!(trace.omitted_statements > 0);
    assert_eq!((trace.queries, trace.statements[0].times + trace.omitted_statements), (Some(300), 300));
}

#[test]
fn a_string_that_is_too_long_to_read_is_not_counted_by_its_start() {
    let log = simple(1, &format!("select '{}'; select 2", "x".repeat(message::MAX_BYTES)));
    assert_eq!(count(&[log.as_bytes()]), Err(uncounted::oversized()));
}

#[test]
fn failures_and_repeats_are_the_last_to_be_left_out() {
    let run = |sql: String| simple(1, &sql) + &done(1);
    let mut log: String = (0..50).map(|table| run(format!("select from t{table}"))).collect();
    log.extend((0..2).map(|id| run(format!("select from u where id = {id}"))));
    log += &message(1, "ERROR:  42601: syntax error", "scanner_yyerror", &["STATEMENT:  oops; oops"]);
    let (journal, rest) = record(&[log.as_bytes()]);
    let trace = journal.lock().trace(&Tally::default(), false);
    let last: Vec<_> = trace.statements[GROUPS - 2..].iter().map(|it| (it.sql.as_str(), it.times)).collect();
    assert_eq!(last, [("select from u where id = 0", 2), ("oops; oops", 1)]);
    assert_eq!((trace.queries, trace.omitted_statements), (Some(53), 32));
    assert_eq!(rest, "ERROR:  syntax error\nSTATEMENT:  oops; oops\n");
}
