//! `golden`: compares a body or an output with a file, or writes that file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandtest_spec::schema::{Key, key, string};
use sandtest_spec::{Diagnostic, Redactor, Spanned, clip, parse_json};
use similar::TextDiff;
use tokio::io::AsyncReadExt;

use super::{Attempt, TestContext};
use crate::BODY_LIMIT;

pub(super) const KEY: Key = key("golden", "A file that it must equal; `test --update` writes it", string);

const UPDATE: &str = "if that is right, run `sandtest test --update`";
const DIFF_LINES: usize = 40;
const LINE_BYTES: usize = 200;
/// After this long, a difference is shown that may not be the shortest.
const DIFF_TIME: Duration = Duration::from_secs(1);

/// With `is_json`, the layout and the order of keys do not count.
pub(super) async fn check(
    path: &Spanned<PathBuf>,
    actual: &[u8],
    is_json: bool,
    test: &mut TestContext<'_>,
    attempt: &mut Attempt,
) {
    let normalise = |bytes: &[u8]| match parse_json(bytes) {
        Ok(mut json) if is_json => {
            json.sort_all_objects();
            format!("{json:#}\n").into_bytes()
        }
        _ => bytes.to_owned(),
    };
    // The file is meant to be committed.
    let actual = normalise(&Redactor::current().bytes(actual));
    let name = path.file_name().unwrap_or_default().display();
    let problem = |message: String| Diagnostic::new(message, path.span.clone());
    let problem = match read(path).await.map(|expected| normalise(&expected)) {
        Ok(expected) if expected == actual => return,
        // A response that fails other checks is no example.
        _ if test.updates_golden && !attempt.passed() => return,
        _ if test.updates_golden => match write(path, &actual) {
            Ok(()) => return,
            Err(error) => problem(format!("cannot write {name}: {error}")),
        },
        Ok(expected) => {
            problem(format!("this differs from {name}")).help(difference(&expected, &actual)).help(UPDATE)
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            problem(format!("there is no file {name}")).help("`sandtest test --update` writes it")
        }
        Err(error) => problem(format!("cannot read {name}: {error}")),
    };
    attempt.problems.push(problem);
}

async fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    tokio::fs::File::open(path).await?.take(2 * BODY_LIMIT as u64).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    sandtest_store::replace_file(path, bytes)
}

fn difference(expected: &[u8], actual: &[u8]) -> String {
    let (Ok(expected), Ok(actual)) = (str::from_utf8(expected), str::from_utf8(actual)) else {
        let same = expected.iter().zip(actual).take_while(|(left, right)| left == right).count();
        return format!(
            "the file has {} bytes and this has {}; the first {same} are the same",
            expected.len(),
            actual.len()
        );
    };
    if expected.trim_start_matches('\u{feff}').lines().eq(actual.trim_start_matches('\u{feff}').lines()) {
        return "only line endings or a byte-order mark differ; git or an editor may have changed the file's"
            .into();
    }
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(expected, actual);
    let diff = Redactor::current().text(&diff.unified_diff().context_radius(2).to_string()).into_owned();
    let mut lines: Vec<_> = diff.lines().take(DIFF_LINES).map(|line| clip(line, LINE_BYTES)).collect();
    lines.extend(diff.lines().nth(DIFF_LINES).map(|_| "…".into()));
    format!("`-` is the file, and `+` is what came:\n{}", lines.join("\n"))
}
