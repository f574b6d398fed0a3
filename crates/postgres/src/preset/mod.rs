//! What a hosted Postgres has before the first migration.

use std::path::PathBuf;

use sandtest_spec::config::Preset;

use crate::migrations::ExtensionRequest;

/// An extension of our own, in plain SQL, that replaces one that plain builds lack. Messages call it a stand-in.
struct Shim {
    name: &'static str,
    /// Lines for its control file.
    control: &'static str,
    script: &'static str,
    /// The schema in which a new Supabase project already has it.
    installed_in: Option<&'static str>,
}

const SUPABASE: &str = concat!(
    include_str!("supabase/roles.sql"),
    include_str!("supabase/auth.sql"),
    include_str!("supabase/storage.sql"),
    include_str!("supabase/realtime.sql"),
);

const SUPABASE_SHIMS: &[Shim] = &[
    Shim { name: "http", control: "", script: include_str!("extensions/http.sql"), installed_in: None },
    Shim { name: "pg_cron", control: "", script: include_str!("extensions/pg_cron.sql"), installed_in: None },
    // Dumps of a project's schema create these two, whether or not it uses them.
    Shim { name: "pg_graphql", control: "", script: "", installed_in: Some("graphql") },
    Shim { name: "pgsodium", control: "", script: "", installed_in: None },
    Shim {
        name: "pg_net",
        control: "",
        script: include_str!("extensions/pg_net.sql"),
        installed_in: Some("extensions"),
    },
    Shim {
        name: "pgjwt",
        control: "requires = pgcrypto",
        script: include_str!("extensions/pgjwt.sql"),
        installed_in: Some("extensions"),
    },
    Shim {
        name: "supabase_vault",
        control: "schema = vault",
        script: include_str!("extensions/supabase_vault.sql"),
        installed_in: None,
    },
];

fn shims(preset: Option<Preset>) -> &'static [Shim] {
    match preset {
        Some(Preset::Supabase) => SUPABASE_SHIMS,
        None => &[],
    }
}

pub(crate) fn has_shim(preset: Option<Preset>, extension: &str) -> bool {
    shims(preset).iter().any(|shim| shim.name == extension)
}

/// The real extensions that the preset creates.
pub(crate) fn needs(preset: Option<Preset>) -> impl Iterator<Item = ExtensionRequest> {
    let need =
        |name: &str| ExtensionRequest { name: name.into(), optional: false, place: "the preset".into() };
    preset.into_iter().flat_map(move |Preset::Supabase| ["pgcrypto", "uuid-ossp"].map(need))
}

/// Files for the server's folder of extensions.
pub(crate) fn extension_files(preset: Option<Preset>) -> Vec<(PathBuf, String)> {
    let files = |Shim { name, control, script, .. }: &Shim| {
        let control =
            format!("comment = 'a stand-in from sandtest'\ndefault_version = 'stand-in'\n{control}\n");
        [
            (format!("{name}.control").into(), control),
            (format!("{name}--stand-in.sql").into(), (*script).into()),
        ]
    };
    shims(preset).iter().flat_map(files).collect()
}

/// The SQL to run first. It leaves out the shims that the project creates itself.
pub(crate) fn script(preset: Option<Preset>, created: &[ExtensionRequest]) -> String {
    let base = preset.map_or("", |Preset::Supabase| SUPABASE);
    let wanted = shims(preset).iter().filter(|shim| created.iter().all(|need| need.name != shim.name));
    let create = |shim: &Shim| Some(format!("CREATE EXTENSION {} SCHEMA {};", shim.name, shim.installed_in?));
    wanted.filter_map(create).fold(base.to_owned(), |script, statement| script + &statement)
}
