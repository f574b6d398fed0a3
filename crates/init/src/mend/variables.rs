//! The cure for variables that the app misses or refuses.

use indexmap::IndexMap;
use regex::regex;

use super::{Failure, Stage, cause};
use crate::draft::{Draft, Variable, variable};
use crate::guess::Evidence;
use crate::language::groups;
use crate::report::Guess;
use crate::variables::{MADE_UP, asked_for, is_settable};

/// How many lines after a variable's name may still be about it.
const LINES_AFTER: usize = 1;

pub(super) fn add(evidence: &Evidence, draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    let mut changed = Vec::new();
    for (name, complaint) in complaints(evidence, &failure.output) {
        let mut needed = evidence.variables.require(&evidence.app, &name, draft);
        let asked = asked_for(&complaint).map(|value| variable(&name, value, MADE_UP));
        let step = if let Stage::Setup(index) = failure.stage { Some(index) } else { None };
        let is_from_stack = needed.value.1.contains("${") && needed.why != MADE_UP;
        if let Some(index) =
            step.filter(|index| is_from_stack || draft.tools.setup[*index].value.is_install())
        {
            let value = if is_from_stack { stand_in(&needed) } else { needed.value.1 };
            if draft.tools.setup[index].value.env.insert(name.clone(), value).is_none() {
                changed.push(name);
            }
            continue;
        }
        match draft.variable(&name) {
            _ if is_from_stack
                && (draft.variable(&name).is_some() || needed.value.1 == format!("${{{name}}}")) =>
            {
                continue;
            }
            None if needed.why == MADE_UP => needed = asked.unwrap_or(needed),
            None => {}
            Some(value) => match asked.filter(|asked| asked.value.1 != value) {
                Some(asked) => needed = asked,
                None => continue,
            },
        }
        draft.set(needed);
        changed.push(name);
    }
    (!changed.is_empty()).then(|| Guess::new("variables", changed.join(", "), cause(failure)))
}

/// A value for a build that reads a resource's variable, though no resource runs then.
fn stand_in(variable: &Variable) -> String {
    let value = match variable.value.1.as_str() {
        "${DATABASE_URL}" => "postgresql://build:build@localhost/build",
        "${MYSQL_URL}" => "mysql://build:build@localhost/build",
        "${MONGODB_URL}" => "mongodb://localhost/build",
        value if value.starts_with("${REDIS_URL}") => "redis://localhost",
        "${AMQP_URL}" => "amqp://localhost",
        value if value.contains("_URL") => "http://localhost",
        value => return regex!(r"\$\{\w+\}").replace_all(value, "build").into_owned(),
    };
    value.to_owned()
}

/// The variables that `output` complains about, each with what it says of it.
fn complaints(evidence: &Evidence, output: &str) -> IndexMap<String, String> {
    let complains = regex!(
        r"(?i)missing|required|not (set|defined|found|provided|configured)|undefined|invalid|KeyError|must |should |set the |cannot resolve|validation|has failed"
    );
    // A stack trace quotes code and paths, whose constants are no complaints.
    let is_trace = regex!(r#"^[\s|]*(at |File "|[\^~]+$)|^(  \| )?    \S.*(\(| = )"#);
    let lines: Vec<_> =
        output.lines().filter(|line| !is_trace.is_match(line) || line.contains("(eg.")).collect();
    let Some(first) = lines.iter().position(|line| complains.is_match(line)) else { return IndexMap::new() };
    let is_read = |name: &str| {
        let spellings =
            [format!("\"{name}\""), format!("'{name}'"), format!("{name}:"), format!("env.{name}")];
        let in_code = || evidence.app.sources().any(|(_, text)| spellings.iter().any(|it| text.contains(it)));
        is_settable(name) && (evidence.variables.is_known(name) || (name.contains('_') && in_code()))
    };
    let mut found = IndexMap::new();
    for index in first.saturating_sub(LINES_AFTER)..lines.len() {
        let mut names = groups(regex!(r"\b([A-Z][A-Z0-9_]{2,})\b"), lines[index]);
        names.retain(|name| is_read(name));
        let about = lines[index..].iter().take(1 + LINES_AFTER).copied().collect::<Vec<_>>();
        // pydantic has a field's name on a line of its own, without the prefix that its variable may have.
        let field = groups(regex!(r"^[\s|]*([a-zA-Z][\w.]*)$"), lines[index])
            .pop()
            .filter(|_| about.iter().any(|it| complains.is_match(it)));
        let is_alone = field.is_some();
        if let Some(field) =
            field.map(|field| field.replace('.', "__").to_uppercase()).filter(|_| names.is_empty())
        {
            let prefixed = evidence
                .variables
                .names()
                .filter(|name| name.ends_with(&field))
                .min_by_key(|name| name.len());
            let is_pydantic = output.contains("validation error");
            names.extend(
                prefixed.map(str::to_owned).or(is_pydantic.then_some(field)).filter(|name| is_settable(name)),
            );
        }
        for name in names {
            // One line may list several complaints.
            let own = regex!(r#"\. |, ["A-Z]"#)
                .split(lines[index])
                .find(|part| part.contains(&name))
                .unwrap_or_default();
            let said = if is_alone { about.join(" ") } else { own.replace(&name, "") };
            found.entry(name).or_insert(said);
        }
    }
    found
}
