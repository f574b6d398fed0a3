//! ASP.NET Core.

use std::collections::BTreeSet;

use jsonc_parser::{ParseOptions, parse_to_serde_value};
use regex::regex;
use serde_json::Value;

use super::{App, Language, Recipe, groups, quoted};
use crate::declared::Declared;
use crate::draft::{Step, Tools, guessed, variable};
use crate::tree::{self, Tree};

pub(super) const DOTNET: Language = Language {
    manifests: &[".csproj"],
    extensions: &["cs"],
    tools: &["dotnet"],
    frameworks: &[("microsoft.net.sdk.web", "ASP.NET Core")],
    default_port: 5000,
    dependencies,
    local_packages,
    recipe,
};

fn project(tree: &Tree) -> &str {
    let mut paths = tree.paths().into_iter();
    paths.find(|path| tree::depth(path) == 0 && path.ends_with(".csproj")).map_or("", |path| tree.text(path))
}

/// The SDK and the packages, in lower case.
fn dependencies(tree: &Tree) -> BTreeSet<String> {
    let names = groups(regex!(r#"(?:Sdk|PackageReference Include)="([\w.]+)"#), project(tree));
    names.iter().map(|name| name.to_lowercase()).collect()
}

fn local_packages(whole: &Tree, folder: &str) -> Vec<String> {
    let references = groups(regex!(r#"ProjectReference Include="([^"]+)"#), project(&whole.within(folder)));
    references
        .iter()
        .map(|path| tree::parent(&tree::join(folder, &path.replace('\\', "/"))).to_owned())
        .collect()
}

fn recipe(app: &App, _: &Declared) -> Recipe {
    let manifest = app.tree.text(&app.manifest);
    let version = groups(regex!(r"<TargetFramework>net([0-9]+)"), manifest).pop();
    let sdk = version.as_ref().map_or("dotnet".into(), |version| format!("dotnet={version}"));
    let name = groups(regex!(r"<AssemblyName>([\w.]+)"), manifest).pop();
    let assembly =
        format!("bin/app/{}.dll", name.as_deref().unwrap_or(app.manifest.trim_end_matches(".csproj")));
    let from = format!("from {}", app.show(&app.manifest));
    let mut tools = Tools {
        packages: guessed(vec![sdk], &from),
        env: vec![variable(
            "ASPNETCORE_ENVIRONMENT",
            "Development",
            "the settings for a developer's machine",
        )],
        setup: vec![guessed(Step::new(format!("dotnet build {} -o bin/app", quoted(&app.manifest))), &from)],
        cache: Vec::new(),
    };
    let at_start = app.find(regex!(r"Database\.(Migrate|EnsureCreated)")).map(|(path, _)| app.show(path));
    let mut migrate = Vec::new();
    if at_start.is_none() && app.find(regex!(r":\s*Migration\b")).is_some() {
        let version = version.map(|version| format!(" --version '{version}.*'")).unwrap_or_default();
        let install = format!("dotnet tool install dotnet-ef --tool-path bin/tools{version} && dotnet build");
        tools.setup.push(guessed(Step::new(install), "Entity Framework's tool"));
        migrate.push(guessed(
            Step::new("bin/tools/dotnet-ef database update --no-build"),
            "Entity Framework's own",
        ));
    }
    let settings = ["appsettings.json", "appsettings.Development.json"].map(|path| {
        parse_to_serde_value::<Value>(app.tree.text(path), &ParseOptions::default()).unwrap_or_default()
    });
    let connections = settings.iter().filter_map(|it| it["ConnectionStrings"].as_object()).flatten();
    let variable = |(name, example): (&String, &Value)| {
        (format!("ConnectionStrings__{name}"), example.as_str().unwrap_or_default().to_owned())
    };
    Recipe {
        tools,
        starts: vec![guessed(format!("dotnet {} --urls http://localhost:$PORT", quoted(&assembly)), from)],
        migrate,
        migrates_at_start: at_start,
        variables: connections.map(variable).collect(),
        routes: app.find_all(regex!(r#"\bapp\.Map(?:Get|HealthChecks)\("(/[^"]*)""#)),
        documents: vec!["/openapi/v1.json".into(), "/swagger/v1/swagger.json".into()],
        ..Recipe::default()
    }
}
