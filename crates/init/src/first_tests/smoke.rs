//! Smoke tests, which need little knowledge of the app.

use sandtest_spec::Config;
use sandtest_spec::config::{Preset, Ready};

use super::{Test, file, literal, quote};
use crate::draft::Draft;

const MAX_ROUTES: usize = 5;

const HEADING: &[&str] = &[
    "Written by `sandtest init`, to show that the stack works. A test of your own looks like this:",
    "  - name: an item can be added",
    "    steps:",
    "      - request: POST /items",
    "        json: { name: pen }",
    "        expect: { status: 201, json: { name: pen } }",
];

/// Tests for the health check, for plain routes and for the migrations, as far as `config` has such things.
pub(crate) fn render(config: &Config, draft: &Draft) -> Option<String> {
    let mut tests = Vec::new();
    if let Some((service, _)) = config.default_service() {
        let mut routes: Vec<_> = draft.routes.iter().map(String::as_str).collect();
        routes.sort_unstable();
        routes.dedup();
        if let Ready::Http(path) = &config.services[service].ready {
            routes.retain(|route| route != path);
            tests.push(get(path, "says that the app is well", "{ $lt: 400 }"));
        } else if routes.is_empty() {
            // The framework's documentation page is preferred, because `/` may be a front end that is not
            // built.
            routes.push(draft.documents.last().map_or("/", String::as_str));
        }
        tests.extend(
            routes.iter().take(MAX_ROUTES).map(|path| get(path, "is no server error", "{ $lt: 500 }")),
        );
    }
    let migrates_itself = draft.database.as_ref().is_some_and(|database| database.value.app_migrates_itself);
    if let Some(postgres) = &config.postgres
        && (migrates_itself || !postgres.migrations.is_empty())
    {
        let schemas = match postgres.preset {
            Some(Preset::Supabase) => {
                "pg_.*|information_schema|sandtest|auth|storage|realtime|vault|extensions|cron|net|supabase_.*"
            }
            None => "pg_.*|information_schema|sandtest",
        };
        // A migration tool's history table exists even if its migrations made nothing, so it does not count.
        let is_own = format!(
            "schemaname !~ '^({schemas})$' and tablename !~ '(_migrations|_db_version|_schema_history)$'"
        );
        let step = vec![
            ("sql", format!("select tablename from pg_tables where {is_own}")),
            ("expect", "{ count: { $gt: 0 } }".into()),
        ];
        tests.push(Test { name: "the migrations made tables".into(), skip: None, step });
    }
    (!tests.is_empty()).then(|| file(HEADING, &tests))
}

fn get(path: &str, claim: &str, status: &str) -> Test {
    let request = format!("GET {}", literal(path));
    let step = vec![("request", quote(&request)), ("expect", format!("{{ status: {status} }}"))];
    Test { name: format!("{request} {claim}"), skip: None, step }
}
