//! Puts the guesses about a project together.

use regex::regex;

use crate::database::{self, CheckSql, Commands};
use crate::declared::{Declared, procfile};
use crate::draft::{Draft, Guessed, Server, Service, Step, guessed};
use crate::language::{self, App, Recipe};
use crate::resource::Resource;
use crate::routes::Routes;
use crate::tree::Tree;
use crate::variables::Variables;
use crate::{libraries, manifests, mend, servers};

/// How many unreadable files are named.
const MAX_UNREAD: usize = 5;

/// What is known about the app. Mending a draft needs it again.
pub(crate) struct Evidence {
    pub app: App,
    pub declared: Declared,
    pub variables: Variables,
    pub routes: Routes,
}

/// The draft has neither a service nor a database if the project is no app and no schema.
pub(crate) fn draft(tree: &Tree, check_sql: &CheckSql<'_>) -> (Draft, Option<Evidence>) {
    let mut draft = Draft::default();
    let unread = tree.unread.iter().cloned().chain(manifests::broken(tree));
    draft.doubts.extend(unread.take(MAX_UNREAD).map(|what| format!("could not read {what}")));
    let mut packages = language::packages(tree);
    let has_code = packages.iter().any(|package| package.sources().next().is_some());
    packages.retain(App::is_server);
    let is_supabase = database::is_supabase(tree);
    // Such an app calls Supabase's API, which the stack does not run.
    let needs_api = |app: &App| {
        is_supabase
            && app.client(Resource::Postgres).is_none()
            && app.dependency(regex!("supabase")).is_some()
    };
    let app = packages.iter().position(|app| !needs_api(app)).map(|index| packages.remove(index));
    for other in packages
        .iter()
        .filter(|other| other.framework.is_some_and(|it| it != "Node") && other.manifest != "manage.py")
    {
        if app.as_ref().is_none_or(|app| app.folder != other.folder) {
            let framework = other.framework.unwrap_or_default();
            draft.doubts.push(format!("an app in {framework} was left out, in ./{}", other.folder));
        }
    }
    let Some(app) = app else {
        let schema = database::schema(tree, "", Resource::Postgres).filter(|_| !has_code);
        let why = if is_supabase {
            Some("a supabase folder".into())
        } else {
            schema.map(|path| format!("SQL in {path}"))
        };
        draft.servers.extend(
            why.map(|why| guessed(Server::new(Resource::Postgres), format!("the project has {why}"))),
        );
        database::describe(tree, None, Commands::default(), check_sql, &mut draft);
        return (draft, None);
    };
    let evidence = draft.describe(tree, app, check_sql);
    (draft, Some(evidence))
}

impl Draft {
    fn describe(&mut self, tree: &Tree, app: App, check_sql: &CheckSql<'_>) -> Evidence {
        let declared = Declared::read(tree, &app);
        self.doubts
            .extend(declared.broken.iter().take(MAX_UNREAD).map(|what| format!("could not read {what}")));
        let recipe = app.recipe(&declared);
        self.folder.clone_from(&app.folder);
        self.framework = app.framework.map(|name| guessed(name, format!("from {}", app.show(&app.manifest))));
        self.servers = servers::choose(&app, &recipe, &declared);
        self.add_implied_postgres(tree, &app, &recipe);
        if recipe.needs_env_file && !app.tree.has(".env") {
            self.files.insert(app.show(".env"), guessed(None, mend::WANTS_ENV_FILE));
        }
        let routes = Routes::find(&app, &recipe, &declared);
        let variables = Variables::read(&app, &recipe, &declared, &mut self.doubts);
        let Recipe {
            tools,
            starts,
            optional_builds,
            mut migrate,
            sql_folder,
            seed,
            migrates_at_start,
            suite,
            ..
        } = recipe;
        (self.tools, self.suite, self.alternatives.builds) = (tools, suite, optional_builds);
        libraries::add_declared(&app, &declared, &mut self.tools);

        let mut starts = ordered_starts(&app, &declared, starts);
        if let Some(Guessed { value: command, why }) = &declared.migrate {
            let place = if why.ends_with("Procfile") { 0 } else { migrate.len() };
            migrate.insert(place, guessed(Step::new(command), why));
        }
        let is_migrating =
            |start: &Guessed<String>| database::migrates(&start.value) || database::migrates(&start.why);
        let by_command = starts.first().is_some_and(is_migrating).then(|| "its command".to_owned());
        let at_start = by_command.or(migrates_at_start).or_else(|| database::migrating_source(&app));
        if self.database().is_none()
            && let Some(migrate) = migrate.first()
        {
            self.doubts
                .push("the app has a database of its own, which `sql` steps and traces cannot see".into());
            if at_start.is_none() && migrate.value.folder.is_empty() {
                starts
                    .iter_mut()
                    .for_each(|start| start.value = format!("{} && {}", migrate.value.run, start.value));
            }
        }
        let commands = Commands { migrate, sql_folder: sql_folder.map(|it| app.show(&it)), seed, at_start };
        database::describe(tree, Some(&app), commands, check_sql, self);

        self.add_services(&app, &declared, starts, &routes);
        variables.apply(&app, self);
        Evidence { app, declared, variables, routes }
    }

    /// SQL or a `supabase` folder calls for Postgres, unless the app has chosen another database.
    fn add_implied_postgres(&mut self, tree: &Tree, app: &App, recipe: &Recipe) {
        let has_other = self.database().is_some()
            || recipe.dialect.is_some()
            || app.dependency(regex!("sqlite|libsql")).is_some();
        let schema = database::schema(tree, &app.folder, Resource::Postgres);
        if !has_other && let Some(found) = schema.or(database::is_supabase(tree).then(|| "supabase".into())) {
            self.servers.insert(
                0,
                guessed(Server::new(Resource::Postgres), format!("the project has SQL in {found}")),
            );
        }
    }

    fn add_services(
        &mut self,
        app: &App,
        declared: &Declared,
        mut starts: Vec<Guessed<String>>,
        routes: &Routes,
    ) {
        if starts.is_empty() {
            self.doubts.push("no way to start the app was found: add it under `[services]`".into());
        } else {
            let Guessed { value: run, why } = starts.remove(0);
            let port = procfile::port(&run)
                .or_else(|| procfile::port(&why))
                .unwrap_or_else(|| app.port(declared.port));
            let is_free = self.servers.iter().all(|server| server.value.resource.port() != port);
            let port = Some(if is_free { port } else { 8080 });
            let web =
                Service { name: "web".into(), port, ready: routes.health.clone(), run, ..Service::default() };
            self.services.push(guessed(web, why));
            self.alternatives.starts = starts;
        }
        for (name, Guessed { value: run, why }) in &declared.workers {
            let name = if self.is_taken(name) { format!("{name}-process") } else { name.clone() };
            if !self.is_taken(&name) && regex!(r"^\w[\w-]{0,60}$").is_match(&name) && !run.contains('\0') {
                self.services.push(guessed(Service { name, run: run.clone(), ..Service::default() }, why));
            }
        }
        servers::add_images(declared, self);
    }
}

/// The project's own commands come before the language's guesses, if they look as if they work outside a container.
fn ordered_starts(app: &App, declared: &Declared, guesses: Vec<Guessed<String>>) -> Vec<Guessed<String>> {
    let is_plain = |start: &&Guessed<String>| {
        let runner = regex!(r"^(uvicorn|gunicorn|hypercorn|daphne|granian|node|bun|npm|pnpm|yarn) [^&;|]*$");
        let is_unsuited = regex!(r"[ =]/|--reload|--workers|-w |\bdev\b|watch|pm2|docker|prod");
        let program = start.value.split(' ').next().unwrap_or_default();
        let is_installed = app.uses(program) || guesses.iter().any(|guess| guess.value.starts_with(program));
        start.why.ends_with("Procfile")
            || (runner.is_match(&start.value) && is_installed && !is_unsuited.is_match(&start.value))
    };
    let usable =
        declared.starts.iter().filter(|start| !start.value.contains('\0') && !start.value.trim().is_empty());
    let (plain, others): (Vec<_>, Vec<_>) = usable.partition(is_plain);
    let mut starts: Vec<Guessed<String>> = Vec::new();
    for start in plain.into_iter().chain(&guesses).chain(others) {
        let same = |command: &str| command.replace(" run ", " ").replace("./", "");
        if starts.iter().all(|earlier| same(&earlier.value) != same(&start.value)) {
            starts.push(start.clone());
        }
    }
    starts
}
