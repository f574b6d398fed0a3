//! What to do about a stack's error, in the terms of the command line.

use sandtest_stack::{Change, Code};

pub(crate) fn advice(code: &Code) -> Option<String> {
    let advice = match code {
        Code::NoConfig => "`sandtest init` writes one",
        Code::NoDatabase => "add a `[postgres]` table, or start it with `--postgres`",
        Code::NoSnapshots => "take one with `sandtest snapshot`",
        Code::NotFound => "`sandtest up` starts one, and `sandtest ls` lists them",
        Code::NotRunning => "`sandtest up` starts it again",
        Code::Starting => "`sandtest up` waits for it",
        Code::Unresponsive => "`sandtest stop` ends it and keeps its files and database",
        Code::Mismatch(name) => {
            return Some(format!(
                "choose another name, or delete it, with its files and database, by `sandtest down --name {name}`"
            ));
        }
        Code::KeepsNoFiles => "`sandtest down` deletes it with its files and database",
        Code::Outdated(Change::Configuration | Change::Stubs) => "to apply that, `sandtest up`",
        Code::Outdated(Change::Migrations | Change::Seed) => {
            "to apply that, `sandtest up` and then `reset`, which discards the database's data \
             (`sandtest snapshot NAME` saves it first)"
        }
        Code::Invalid | Code::PrivateAddress | Code::ServiceFailed | Code::Failed => return None,
    };
    Some(advice.to_owned())
}
