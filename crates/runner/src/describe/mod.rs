//! What a newcomer to a project needs in order to test it, in a few kilobytes.

mod routes;
mod tables;

use std::fmt::{self, Display, Formatter};

use indexmap::{IndexMap, IndexSet};
use sandtest_spec::redact::Redact;
use sandtest_spec::{Loader, Redactor, clip, escape_controls, redact_fields};
use sandtest_stack::{Plan, Stack};
use serde::Serialize;

pub use self::routes::Route;
pub use self::tables::Table;
use crate::probe::History;
use crate::report::{HEADING, counted};
use crate::{Open, Result, TestFile, suite};

/// How many bytes of JSON each part may have, unless all is wanted.
const ROUTE_BYTES: usize = 3000;
const TABLE_BYTES: usize = 2500;
const OTHER_BYTES: usize = 600;
/// How many bytes of one route's input, or of one error, are kept.
const LINE_BYTES: usize = 400;

/// A project, as its configuration, its tests and its running stack show it.
#[derive(Debug, Default, Serialize)]
pub struct Description {
    /// Each service's port.
    pub services: IndexMap<String, Option<u16>>,
    /// The names of the resources.
    pub resources: Vec<String>,
    /// How requests carry credentials: by the OpenAPI document, and as the tests send them.
    pub auth: Vec<String>,
    /// From the OpenAPI document. Without one, from the tests and from the requests that were sent by hand.
    pub routes: Vec<Route>,
    /// Those of the SQL databases.
    pub tables: Vec<Table>,
    /// The names of the stack's stubs, and of those in test files.
    pub stubs: Vec<String>,
    /// Each test file with its number of tests, and each suite.
    pub tests: Vec<String>,
    /// What is left out, and why.
    pub notes: Vec<String>,
}

redact_fields!(Description { auth, routes, stubs, notes; services, resources, tables, tests });

impl Description {
    /// Describes the project of `plan`, which `stack` runs. A part that cannot be read becomes a note.
    pub async fn of(stack: &Stack, plan: &Plan, open: &Open<'_>) -> Result<Self> {
        let (config, info) = (&plan.config, stack.info());
        let services = config.services.iter().map(|(name, service)| (name.clone(), service.port)).collect();
        let mut this = Self { services, resources: info.resources.clone(), ..Self::default() };
        let (files, contract, configured) = {
            let loader = Loader::new(&config.dir, open);
            let stubs = config.network.stubs.as_ref().and_then(|path| loader.stubs(path, config).ok());
            let (files, contract) =
                suite::read(plan, &loader, &plan.test_files()?).unwrap_or_else(|errors| {
                    this.note_errors("the tests", &errors);
                    Default::default()
                });
            (files, contract, stubs.unwrap_or_default())
        };
        if let Some(contract) = &contract
            && let Err(error) = contract.prepare(stack).await
        {
            this.note_errors("the OpenAPI document's routes", &error);
        }
        let mut auth = IndexSet::new();
        if let Some(document) = contract.as_ref().and_then(|contract| contract.document()) {
            auth.extend(document.security_schemes());
            this.routes = routes::of_document(document);
        } else {
            let seen = routes::of_tests(&files).into_iter().chain(History::read(stack)?.routes);
            seen.for_each(|route| route.merge_into(&mut this.routes));
            this.routes.sort_by_cached_key(Route::path);
        }
        auth.extend(routes::credentials_of_tests(&files));
        this.auth = auth.into_iter().collect();
        match tables::read(stack, config).await {
            Ok(tables) => this.tables = tables,
            Err(error) => this.note_errors("the tables", &error),
        }

        let added = stack.added_stubs().await?;
        let of_files =
            files.iter().flat_map(|file| file.tests.iter().flat_map(|test| &test.stubs).chain(&file.stubs));
        let stack_stubs =
            added.into_iter().map(|stub| stub.name).chain(configured.into_iter().map(|stub| stub.name));
        let stubs: IndexSet<_> =
            stack_stubs.chain(of_files.map(|stub| format!("{} (in tests)", stub.name))).collect();
        this.stubs = stubs.into_iter().collect();
        let file = |file: &TestFile| format!("{} ({})", file.name, counted(file.tests.len(), "test"));
        this.tests =
            files.iter().map(file).chain(config.suites.keys().map(|name| format!("suite {name}"))).collect();
        this.redact(&Redactor::current());
        Ok(this)
    }

    /// Cuts each part to its share of a few kilobytes. Details go before whole items do.
    #[must_use]
    pub fn shortened(mut self) -> Self {
        let cuts = [
            ("routes", fit(&mut self.routes, ROUTE_BYTES, |route| route.input = None)),
            ("tables", fit(&mut self.tables, TABLE_BYTES, |table| table.columns.clear())),
            ("auth", fit(&mut self.auth, OTHER_BYTES, |_| ())),
            ("stubs", fit(&mut self.stubs, OTHER_BYTES, |_| ())),
            ("tests", fit(&mut self.tests, OTHER_BYTES, |_| ())),
        ];
        let parts: Vec<_> = cuts.into_iter().filter_map(|(part, is_cut)| is_cut.then_some(part)).collect();
        if !parts.is_empty() {
            self.notes
                .push(format!("{} are cut short; `sandtest describe --all` has the rest", parts.join(", ")));
        }
        self
    }

    fn note_errors(&mut self, part: &str, error: &dyn Display) {
        let error = anstream::adapter::strip_str(&error.to_string()).to_string();
        let start: Vec<_> = error.lines().take(2).map(str::trim).collect();
        self.notes.push(clip(&format!("{part} are left out: {}", start.join(" ")), LINE_BYTES));
    }
}

/// Shortens the last items, and then drops them, until the list has at most `bytes`. Returns whether it had more.
fn fit<T: Serialize>(items: &mut Vec<T>, bytes: usize, shorten: impl Fn(&mut T)) -> bool {
    let size = |item: &T| serde_json::to_string(item).map_or(0, |json| json.len() + 1);
    let mut total: usize = items.iter().map(size).sum();
    let is_cut = total > bytes;
    for item in items.iter_mut().rev() {
        if total > bytes {
            total -= size(item);
            shorten(item);
            total += size(item);
        }
    }
    while let Some(item) = items.pop_if(|_| total > bytes) {
        total -= size(&item);
    }
    is_cut
}

impl Display for Description {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let service = |(name, port): (&String, &Option<u16>)| {
            port.map_or(name.clone(), |port| format!("{name} on port {port}"))
        };
        let parts = [
            ("Services", self.services.iter().map(service).collect()),
            ("Resources", self.resources.clone()),
            ("Auth", self.auth.clone()),
            ("Routes", self.routes.iter().map(Route::to_string).collect()),
            ("Tables", self.tables.iter().flat_map(Table::lines).collect()),
            ("Stubs", self.stubs.clone()),
            ("Tests", self.tests.clone()),
            ("Notes", self.notes.clone()),
        ];
        for (title, lines) in parts.iter().filter(|(_, lines): &&(_, Vec<_>)| !lines.is_empty()) {
            writeln!(f, "{HEADING}{title}:{HEADING:#}")?;
            lines.iter().try_for_each(|line| writeln!(f, "  {}", escape_controls(line)))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_project_keeps_its_names_before_its_details() {
        let body = serde_json::json!({ "text": "x".repeat(300) });
        let route = |number| Route::of_request(&format!("POST /r{number}"), None, Some(&body));
        let described = |count| {
            Description { routes: (0..count).map(route).collect(), ..Description::default() }.shortened()
        };
        let (few, some, many) = (described(3), described(50), described(5000));
        assert!(few.notes.is_empty() && few.routes[2].input.is_some());
        assert!(some.routes.len() == 50 && some.routes[0].input.is_some() && some.routes[49].input.is_none());
        assert!(
            many.notes[0].starts_with("routes are cut") && serde_json::json!(many).to_string().len() < 3300
        );
    }
}
