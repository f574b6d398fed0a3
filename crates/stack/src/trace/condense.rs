//! Choosing the log lines that explain a failure, when there are too many to show.

use std::collections::HashMap;

use super::LogEntry;

/// How many lines are kept. The minimum for each source can add to this.
const MAX_LINES: usize = 30;
/// How many lines a source keeps however much the others wrote.
const MIN_LINES_PER_SOURCE: usize = 5;
/// Substrings that identify a library's stack frame in Python, Node and Rust.
const LIBRARY_MARKERS: [&str; 7] = [
    "/lib/python3",
    "-packages/",
    ".pyx\", line",
    "node_modules/",
    "node:internal",
    "/.cargo/registry/",
    "/rustc/",
];

/// Drops the frames of libraries first, since a traceback is mostly those, and then the oldest lines.
pub(super) fn condense(mut lines: Vec<LogEntry>) -> Vec<LogEntry> {
    if lines.len() <= MAX_LINES {
        return lines;
    }
    // The indentation of the library frame that is being skipped, for each source.
    let mut frames = HashMap::new();
    lines.retain(|LogEntry { source, text }| {
        let indent = text.len() - text.trim_start().len();
        if frames.get(source).is_some_and(|frame| indent > *frame) {
            return false;
        }
        if indent > 0 && LIBRARY_MARKERS.iter().any(|library| text.contains(library)) {
            frames.insert(source.clone(), indent);
            return false;
        }
        frames.remove(source);
        true
    });

    let (mut kept, mut of_source) = (Vec::new(), HashMap::new());
    for line in lines.into_iter().rev() {
        let count = of_source.entry(line.source.clone()).or_insert(0);
        *count += 1;
        if kept.len() < MAX_LINES || *count <= MIN_LINES_PER_SOURCE {
            kept.push(line);
        }
    }
    kept.reverse();
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn condensed(log: &str) -> Vec<String> {
        let entry = |line: &str| {
            let (source, text) = line.split_once('|').unwrap();
            LogEntry { source: source.to_owned(), text: text.to_owned() }
        };
        condense(log.lines().map(entry).collect()).into_iter().map(|line| line.text).collect()
    }

    #[test]
    fn a_long_traceback_keeps_the_apps_own_frames() {
        let library = "api|  File \"/p/.venv/lib/python3.13/site-packages/x.py\", line 1\napi|    call()\n";
        let own = "api|  File \"/p/app.py\", line 2\napi|    mine()\n";
        let error = "api|ImportError: from /p/.venv/lib/python3.13\n";
        assert_eq!(condensed(&[library, own].concat()).len(), 4);
        assert_eq!(
            condensed(&[&library.repeat(20), own, library, error].concat()),
            ["  File \"/p/app.py\", line 2", "    mine()", "ImportError: from /p/.venv/lib/python3.13"]
        );
    }

    #[test]
    fn a_talkative_service_does_not_push_the_others_out() {
        let chatter: String = (0..100).map(|number| format!("api|{number}\n")).collect();
        let kept = condensed(&format!("postgres|ERROR\n{chatter}"));
        assert_eq!((kept.len(), kept[0].as_str(), kept[1].as_str()), (MAX_LINES + 1, "ERROR", "70"));
    }
}
