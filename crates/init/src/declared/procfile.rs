//! A Procfile: one process a line, as `web: gunicorn app:app`.

use regex::regex;

use super::Declared;
use crate::database::migrates;
use crate::draft::guessed;
use crate::language::{App, app_port, groups};

pub(super) fn read(app: &App, declared: &mut Declared) {
    let Procfile { web, release, workers } = Procfile::parse(app.tree.text("Procfile"));
    let command = |command: &str| guessed(command.to_owned(), format!("from {}", app.show("Procfile")));
    declared.starts.extend(web.map(command));
    declared.migrate = release.filter(|release| migrates(release)).map(command);
    declared.workers.extend(workers.into_iter().map(|(name, run)| (name.to_owned(), command(run))));
}

#[derive(Default)]
struct Procfile<'a> {
    web: Option<&'a str>,
    /// What runs once before a new version starts.
    release: Option<&'a str>,
    /// The other processes, by name.
    workers: Vec<(&'a str, &'a str)>,
}

impl<'a> Procfile<'a> {
    /// Of two lines with one name, the later counts.
    fn parse(text: &'a str) -> Self {
        let mut procfile = Self::default();
        for found in
            regex!(r"(?m)^[ \t]*([A-Za-z0-9][A-Za-z0-9_-]{0,50})[^\S\n]*:[^\S\n]*([^\s\x00][^\n\x00]*)$")
                .captures_iter(text)
        {
            let [name, command] = found.extract().1;
            match (name, command.trim_end()) {
                ("web", command) => procfile.web = Some(command),
                ("release", command) => procfile.release = Some(command),
                (name, command) => {
                    procfile.workers.retain(|(earlier, _)| *earlier != name);
                    procfile.workers.push((name, command));
                }
            }
        }
        procfile
    }
}

/// The port that a command names, or its program's default port.
pub(crate) fn port(command: &str) -> Option<u16> {
    let named = regex!(
        r"(?:--port[ =]|-p ?|PORT=|PORT:-|runserver |http\.server |(?:[0\]= ]|0\.1|localhost):)([0-9]{2,5})\b"
    );
    match groups(named, command).iter().find_map(|port| app_port(port)) {
        None if command.contains("flask run") && !command.contains("PORT") => Some(5000),
        port => port,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_line() {
        let text =
            "# web: no\nweb: old\n\nweb:a: b \nrelease :\u{a0}c\nclock: d\nclock: e\nempty:\nbad name: f";
        let Procfile { web, release, workers } = Procfile::parse(text);
        assert_eq!((web, release, workers), (Some("a: b"), Some("c"), vec![("clock", "e")]));
    }

    #[test]
    fn ports_in_commands() {
        let cases = [
            ("uvicorn a:b --port=${PORT:-5001}", Some(5001)),
            ("gunicorn -b 0.0.0.0:9000 a:b", Some(9000)),
            ("gunicorn --bind :81 a:b --timeout 120", Some(81)),
            ("PORT=4000 node .", Some(4000)),
            ("flask run", Some(5000)),
            ("flask run -p $PORT", None),
            ("wait-for localhost:5432 && node .", None),
        ];
        for (command, expected) in cases {
            assert_eq!(port(command), expected, "{command}");
        }
    }
}
