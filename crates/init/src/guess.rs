//! Puts the guesses about a project together.

use regex::regex;

use crate::database::{self, CheckSql, Commands};
use crate::draft::{Draft, Guessed, Service, Step, guessed};
use crate::language::{self, App, Recipe};
use crate::manifests;
use crate::procfile::{self, Procfile};
use crate::tree::Tree;
use crate::variables::{self, StackFacts};

const REDIS_CLIENTS: &[&str] = &[
    "redis",
    "django-redis",
    "celery/redis",
    "rq",
    "ioredis",
    "bull",
    "bullmq",
    "github.com/go-redis/redis",
    "github.com/redis/go-redis",
    "github.com/hibiken/asynq",
];

/// Names that a Procfile's process cannot keep, because the stack's log or another service has them.
const TAKEN_NAMES: &[&str] = &["network", "postgres", "redis"];

pub(crate) fn draft(tree: &Tree, check_sql: &CheckSql<'_>) -> Draft {
    let apps = language::apps(tree);
    let mut draft = Draft::default();
    let unread = tree.unread.iter().cloned().chain(manifests::broken(tree));
    draft.doubts.extend(unread.take(5).map(|what| format!("could not read {what}")));
    let Some(app) = apps.first() else {
        draft.doubts.push("no app was recognised: say how to start yours under `[services]`".into());
        draft.database = database::guess(tree, None, &Commands::default(), check_sql, &mut draft.doubts);
        return draft;
    };
    for other in apps.iter().filter(|other| other.folder != app.folder) {
        let what = other.framework.map_or("a Procfile".into(), |framework| format!("an app in {framework}"));
        draft.doubts.push(format!("{what} was left out, in ./{}", other.folder));
    }
    draft.folder.clone_from(&app.folder);
    draft.framework = app.framework.map(|name| guessed(name, format!("from {}", app.show(app.manifest))));

    let Recipe { tools, start, migrate, seed, routes, documents } = app.recipe();
    (draft.tools, draft.documents) = (tools, documents);
    // Only plain paths are kept: no parameters, wildcards or expressions.
    draft.routes = routes.into_iter().filter(|path| regex!(r"^/[A-Za-z0-9_./-]*$").is_match(path)).collect();

    let procfile = Procfile::parse(app.tree.text("Procfile"));
    let from_procfile = format!("from {}", app.show("Procfile"));
    let start = procfile.web.map(|command| guessed(command.to_owned(), &from_procfile)).or(start);
    let release = procfile.release.filter(|command| database::migrates(command));
    let starts_by_migrating = start
        .as_ref()
        .is_some_and(|start| [&start.value, &start.why].iter().any(|text| database::migrates(text)));
    let commands = Commands {
        migrate: release.map(|command| guessed(Step::new(command), &from_procfile)).or(migrate),
        seed,
        at_start: if starts_by_migrating {
            Some("its command".into())
        } else {
            database::migrating_source(app)
        },
    };
    draft.database = database::guess(tree, Some(app), &commands, check_sql, &mut draft.doubts);
    draft.tools.setup.iter_mut().for_each(|step| step.value.needs_postgres &= draft.database.is_some());

    match start {
        Some(start) => draft.add_web(app, start, commands),
        None => draft.doubts.push("no way to start the app was found: add it under `[services]`".into()),
    }
    for (name, command) in procfile.workers {
        let name = if TAKEN_NAMES.contains(&name) { format!("{name}-process") } else { name.to_owned() };
        if draft.services.iter().all(|service| service.value.name != name) {
            draft
                .services
                .push(guessed(Service { name, run: command.into(), ..Service::default() }, &from_procfile));
        }
    }
    draft.add_redis(app);
    draft.add_variables(app);
    draft
}

impl Draft {
    fn add_web(&mut self, app: &App, Guessed { value: mut run, why }: Guessed<String>, commands: Commands) {
        if self.database.is_none() {
            let own = database::other_driver(app).or(commands.migrate.as_ref().map(|_| "its own database"));
            self.doubts.extend(own.map(|own| {
                format!(
                    "the app has no driver for Postgres, so it uses {own}, which `sql` steps and traces cannot see"
                )
            }));
            if commands.at_start.is_none()
                && let Some(migrate) = commands.migrate
            {
                run = format!("{} && {run}", migrate.value.run);
            }
        }
        let health =
            regex!(r"(?i)/_*(health|healthz|health[-_]?check|heartbeat|livez|ping|ready|readyz|up)_*/?$");
        let web = Service {
            name: "web".into(),
            port: Some(procfile::port(&run).or_else(|| procfile::port(&why)).unwrap_or_else(|| app.port())),
            ready: self.routes.iter().find(|path| health.is_match(path)).cloned(),
            run,
            after: Vec::new(),
        };
        self.services.push(guessed(web, why));
    }

    fn add_redis(&mut self, app: &App) {
        let Some(client) = app.uses_any(REDIS_CLIENTS) else { return };
        if self.web().is_none() {
            return;
        }
        self.tools.packages.value.push("valkey-server".into());
        self.services.iter_mut().for_each(|service| service.value.after.push("redis".into()));
        let run = "valkey-server --save ''".into();
        let redis = Service { name: "redis".into(), run, port: Some(6379), ..Service::default() };
        self.services.push(guessed(redis, format!("the app uses {client}")));
    }

    fn add_variables(&mut self, app: &App) {
        let stack = StackFacts {
            has_postgres: self.database.is_some(),
            is_migrated: self
                .database
                .as_ref()
                .is_some_and(|database| database.value.migrations.value.is_some()),
            has_redis: self.services.iter().any(|service| service.value.name == "redis"),
            port: self.web().and_then(|web| web.port),
        };
        let mut found = variables::guess(app, stack, &mut self.doubts);
        found.values.retain(|new| self.tools.env.iter().all(|set| set.value.0 != new.value.0));
        self.tools.env.extend(found.values);

        let Some(Guessed { value: database, why }) = &mut self.database else { return };
        if found.to_database.iter().any(|name| name == "DATABASE_URL") {
            why.push_str("; the code reads DATABASE_URL");
        } else if found.to_database.is_empty() {
            database.login = database::login(app);
            if database.login.is_none() {
                let remedy =
                    "if it is not DATABASE_URL, add it to `[env]` with the value \"${DATABASE_URL}\"";
                self.doubts.push(format!("no variable for the database's address was found: {remedy}"));
            }
        }
    }
}
