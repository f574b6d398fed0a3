//! The targets of a Makefile that start and migrate the app.

use regex::regex;

use super::Declared;
use crate::draft::guessed;
use crate::language::App;

pub(super) fn read(app: &App, declared: &mut Declared) {
    let why = format!("from {}", app.show("Makefile"));
    let rule = regex!(r"(?m)^([\w-]+) *:[^=\n]*\n((?:\t.*\n?)+)");
    for [target, recipe] in rule.captures_iter(app.tree.text("Makefile")).map(|found| found.extract().1) {
        // A recipe of several lines, or with Make's variables, cannot be run as it stands.
        let command = recipe.trim().trim_start_matches(['@', '-']);
        if command.contains(['\n', '$', '\0']) || regex!(r"docker|podman|compose").is_match(command) {
            continue;
        }
        if regex!(r"^(run|serve|server|runserver|start|dev)$").is_match(target) {
            declared.starts.push(guessed(command.to_owned(), &why));
        } else if regex!(r"^(db[-_]?)?(migrate([-_]?up)?|upgrade)$").is_match(target)
            && crate::database::migrates(command)
        {
            declared.migrate.get_or_insert_with(|| guessed(command.to_owned(), &why));
        }
    }
}
