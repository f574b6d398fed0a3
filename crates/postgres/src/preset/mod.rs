//! What a hosted Postgres has before the first migration.

use std::path::PathBuf;

use sandtest_spec::config::Preset;

use crate::migrations::Need;

/// An extension of our own, in plain SQL, that takes the place of one that plain builds lack.
struct StandIn {
    name: &'static str,
    /// Lines for its control file.
    control: &'static str,
    script: &'static str,
    /// Where a new project already has it.
    installed_in: Option<&'static str>,
}

const SUPABASE: &str = concat!(
    include_str!("supabase/roles.sql"),
    include_str!("supabase/auth.sql"),
    include_str!("supabase/storage.sql"),
    include_str!("supabase/realtime.sql"),
);

const SUPABASE_STAND_INS: &[StandIn] = &[
    StandIn { name: "http", control: "", script: include_str!("extensions/http.sql"), installed_in: None },
    StandIn {
        name: "pg_cron",
        control: "",
        script: include_str!("extensions/pg_cron.sql"),
        installed_in: None,
    },
    // Dumps of a project's schema create these two, whether or not it uses them.
    StandIn { name: "pg_graphql", control: "", script: "", installed_in: Some("graphql") },
    StandIn { name: "pgsodium", control: "", script: "", installed_in: None },
    StandIn {
        name: "pg_net",
        control: "",
        script: include_str!("extensions/pg_net.sql"),
        installed_in: Some("extensions"),
    },
    StandIn {
        name: "pgjwt",
        control: "requires = pgcrypto",
        script: include_str!("extensions/pgjwt.sql"),
        installed_in: Some("extensions"),
    },
    StandIn {
        name: "supabase_vault",
        control: "schema = vault",
        script: include_str!("extensions/supabase_vault.sql"),
        installed_in: None,
    },
];

fn stand_ins(preset: Option<Preset>) -> &'static [StandIn] {
    match preset {
        Some(Preset::Supabase) => SUPABASE_STAND_INS,
        None => &[],
    }
}

pub(crate) fn stands_in_for(preset: Option<Preset>, extension: &str) -> bool {
    stand_ins(preset).iter().any(|stand_in| stand_in.name == extension)
}

/// The real extensions that the preset creates.
pub(crate) fn needs(preset: Option<Preset>) -> impl Iterator<Item = Need> {
    let need = |name: &str| Need { name: name.into(), optional: false, place: "the preset".into() };
    preset.into_iter().flat_map(move |Preset::Supabase| ["pgcrypto", "uuid-ossp"].map(need))
}

/// Files for the server's folder of extensions.
pub(crate) fn extension_files(preset: Option<Preset>) -> Vec<(PathBuf, String)> {
    let files = |StandIn { name, control, script, .. }: &StandIn| {
        let control =
            format!("comment = 'a stand-in from sandtest'\ndefault_version = 'stand-in'\n{control}\n");
        [
            (format!("{name}.control").into(), control),
            (format!("{name}--stand-in.sql").into(), (*script).into()),
        ]
    };
    stand_ins(preset).iter().flat_map(files).collect()
}

/// The SQL to run first. It leaves out the stand-ins that the project creates itself.
pub(crate) fn script(preset: Option<Preset>, created: &[Need]) -> String {
    let base = preset.map_or("", |Preset::Supabase| SUPABASE);
    let wanted =
        stand_ins(preset).iter().filter(|stand_in| created.iter().all(|need| need.name != stand_in.name));
    let create = |stand_in: &StandIn| {
        Some(format!("CREATE EXTENSION {} SCHEMA {};", stand_in.name, stand_in.installed_in?))
    };
    wanted.filter_map(create).fold(base.to_owned(), |script, statement| script + &statement)
}
