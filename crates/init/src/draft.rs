//! What was guessed, each part with its reason.

use indexmap::IndexMap;

use crate::resource::Resource;

/// A value, and why it was chosen. The reason is its comment in the configuration.
#[derive(Clone, Debug, Default)]
pub(crate) struct Guessed<T> {
    pub value: T,
    pub why: String,
}

pub(crate) fn guessed<T>(value: T, why: impl Into<String>) -> Guessed<T> {
    Guessed { value, why: why.into() }
}

/// A variable's name, and its value as `[env]` spells it.
pub(crate) type Variable = Guessed<(String, String)>;

pub(crate) fn variable(name: &str, value: impl Into<String>, why: impl Into<String>) -> Variable {
    guessed((name.to_owned(), value.into()), why)
}

/// A configuration that has not been written yet.
#[derive(Clone, Debug, Default)]
pub(crate) struct Draft {
    /// Where the app is. Commands run there.
    pub folder: String,
    pub framework: Option<Guessed<&'static str>>,
    pub tools: Tools,
    /// Files that exist only in the sandbox, each with the sample that it copies unless it is empty.
    pub files: IndexMap<String, Guessed<Option<String>>>,
    /// The app's main database comes first, if it has one.
    pub servers: Vec<Guessed<Server>>,
    /// The first is the one that serves HTTP, if any does.
    pub services: Vec<Guessed<Service>>,
    pub suite: Option<Suite>,
    pub alternatives: Alternatives,
    /// Warnings for the user.
    pub doubts: Vec<String>,
}

/// What to try next if a guess fails, best first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Alternatives {
    pub starts: Vec<Guessed<String>>,
    pub migrations: Vec<Guessed<Sql>>,
    /// Build steps that the project names, and that its app may do without.
    pub builds: Vec<Guessed<Step>>,
    /// Made-up values for the placeholders in the project's examples.
    pub variables: Vec<Variable>,
}

/// What it takes to install and build an app.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tools {
    pub packages: Guessed<Vec<String>>,
    pub cache: Vec<String>,
    pub env: Vec<Variable>,
    pub setup: Vec<Guessed<Step>>,
}

/// A set-up step, or a command that migrates or seeds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Step {
    pub run: String,
    /// Where it runs, from the app's folder.
    pub folder: String,
    pub env: IndexMap<String, String>,
    pub needs_postgres: bool,
    /// For a step that installs packages, the entries of `[env]` that its tool reads.
    pub pass_env: Option<&'static [&'static str]>,
}

impl Step {
    pub fn new(run: impl Into<String>) -> Self {
        Self { run: run.into(), ..Self::default() }
    }

    /// A step that installs packages. It is kept apart from the app's variables and from the checkout's path,
    /// so that a change to either does not repeat it.
    pub fn install(run: impl Into<String>, pass_env: &'static [&'static str]) -> Self {
        Self { pass_env: Some(pass_env), ..Self::new(run) }
    }

    pub fn is_install(&self) -> bool {
        self.pass_env.is_some()
    }

    /// The step, with a scratch database if the stack has Postgres. A build may load the app's settings.
    pub fn with_postgres(self) -> Self {
        Self { needs_postgres: true, ..self }
    }
}

/// An item of `migrations` or `seed`.
#[derive(Clone, Debug)]
pub(crate) enum Sql {
    /// A file or folder, named from the configuration's folder.
    Files(String),
    Command(Step),
}

impl Sql {
    pub fn text(&self) -> &str {
        match self {
            Self::Files(path) => path,
            Self::Command(step) => &step.run,
        }
    }
}

/// The table of a resource.
#[derive(Clone, Debug)]
pub(crate) struct Server {
    pub resource: Resource,
    pub version: Option<u32>,
    pub hosts: Vec<String>,
    pub is_supabase: bool,
    pub extensions: Vec<&'static str>,
    pub buckets: Vec<String>,
    /// `database`, `user` and `password`, for an app that hard-codes them.
    pub login: Guessed<IndexMap<&'static str, String>>,
    /// With no item, the reason says why there is none.
    pub migrations: Guessed<Option<Sql>>,
    pub app_migrates_itself: bool,
    pub seed: Option<Guessed<Sql>>,
}

impl Server {
    pub fn new(resource: Resource) -> Self {
        let (version, hosts, extensions, buckets, login, migrations, seed) = Default::default();
        let (is_supabase, app_migrates_itself) = (false, false);
        Self {
            resource,
            version,
            hosts,
            is_supabase,
            extensions,
            buckets,
            login,
            migrations,
            app_migrates_itself,
            seed,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Service {
    pub name: String,
    /// It is empty if the service runs its image's own command.
    pub run: String,
    pub image: Option<String>,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
    pub port: Option<u16>,
    pub ready: Option<String>,
    pub after: Vec<String>,
    pub is_slow: bool,
    pub preload: bool,
}

/// The project's own tests, which the configuration offers in a comment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Suite {
    pub name: &'static str,
    pub run: String,
    pub junit: Option<&'static str>,
    /// The command that installs the runner, if set-up does not.
    pub install: Option<String>,
}

impl Draft {
    /// The service that tests talk to.
    pub fn web(&self) -> Option<&Service> {
        self.services.first().map(|service| &service.value).filter(|service| service.port.is_some())
    }

    pub fn web_mut(&mut self) -> Option<&mut Guessed<Service>> {
        self.services.first_mut().filter(|service| service.value.port.is_some())
    }

    pub fn database(&self) -> Option<&Server> {
        self.servers.first().map(|server| &server.value).filter(|server| server.resource.is_database())
    }

    pub fn database_mut(&mut self) -> Option<&mut Server> {
        self.servers
            .first_mut()
            .map(|server| &mut server.value)
            .filter(|server| server.resource.is_database())
    }

    pub fn has(&self, resource: Resource) -> bool {
        self.servers.iter().any(|server| server.value.resource == resource)
    }

    /// Whether a service, a resource or the log has this name.
    pub fn is_taken(&self, name: &str) -> bool {
        let is_server = |server: &Server| server.hosts.iter().any(|host| host == name);
        ["network", "sandbox", "localhost", "web"].contains(&name)
            || Resource::ALL.iter().any(|resource| resource.table() == name)
            || self.servers.iter().any(|server| is_server(&server.value))
            || self.services.iter().any(|service| service.value.name == name)
    }

    /// The value that `[env]` has for `name`.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.tools.env.iter().find(|set| set.value.0 == name).map(|set| set.value.1.as_str())
    }

    /// Adds a variable, in place of one of the same name.
    pub fn set(&mut self, new: Variable) {
        self.tools.env.retain(|set| set.value.0 != new.value.0);
        self.tools.env.push(new);
    }
}
