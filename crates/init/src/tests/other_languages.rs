//! Frameworks whose new projects have these files.

use super::*;

const URL: &str = "postgresql://postgres:postgres@localhost:5432/app";

#[test]
fn rails() {
    let found = guess(&[
        ("Gemfile", "gem \"rails\", \"~> 8.0\"\ngem 'mysql2'\n# gem 'redis'"),
        ("config/database.yml", "default:\n  adapter: mysql2"),
        ("config/routes.rb", "Rails.application.routes.draw do\n  get \"up\" => \"rails/health#show\"\nend"),
        ("db/schema.rb", ""),
    ]);
    assert_eq!(
        (found.resources(), found.migrations()),
        (vec!["mysql"], "ruby bin/rails db:schema:load".into())
    );
    assert_eq!(found.env(), ["DATABASE_URL=mysql2://root:mysql@127.0.0.1/app"]);
    found.has("port = 3000\nready = \"/up\"");
}

#[test]
fn laravel_leaves_sqlite_for_the_database_of_its_compose_file() {
    let found = guess(&[
        ("composer.json", r#"{"require": {"laravel/framework": "^12"}}"#),
        (".env.example", "DB_CONNECTION=sqlite"),
        (
            "config/database.php",
            "<?php env('DB_CONNECTION', 'sqlite'); env('DB_DATABASE', 'laravel'); env('OTHER');",
        ),
        ("compose.yaml", "services: { pgsql: { image: 'postgres:17' } }"),
    ]);
    assert_eq!(found.env()[1..], ["DB_CONNECTION=pgsql", "DB_DATABASE=app"]);
    assert_eq!(found.env()[0].len(), "APP_KEY=".len() + 32);
    assert_eq!(found.migrations(), "php artisan migrate --force");
}

#[test]
fn spring_boot() {
    let artifacts = ["spring-boot-starter-web", "spring-boot-starter-actuator", "postgresql", "flyway-core"];
    let pom = artifacts.map(|name| format!("<artifactId>{name}</artifactId>")).concat()
        + "<java.version>17</java.version>";
    let gradle = artifacts.map(|name| format!("implementation 'org.x:{name}'\n")).concat()
        + "JavaLanguageVersion.of(17)";
    for (manifest, build) in [(("pom.xml", &*pom), "mvn"), (("build.gradle", &*gradle), "gradle")] {
        let found = guess(&[manifest, ("src/main/resources/db/migration/V1__a.sql", "")]);
        assert!(found.setup()[0].starts_with(build) && found.config.sandbox.packages[0] == "openjdk=17");
        assert_eq!(found.env()[1], "SPRING_DATASOURCE_URL=jdbc:postgresql://localhost:5432/app");
        found.has("the app migrates as it starts, in flyway-core");
        found.has("ready = \"/actuator/health\"");
    }
}

#[test]
fn phoenix() {
    let mix = ("mix.exs", "[{:phoenix, \"~> 1.8\"}, {:ecto_sql, \"~> 3\"}, {:postgrex, \">= 0\"}]");
    let dev = "username: \"postgres\",\n password: \"postgres\",\n hostname: \"localhost\",\n database: \"shop_dev\"";
    // Phoenix reads DATABASE_URL in production only.
    let found =
        guess(&[mix, ("config/dev.exs", dev), ("config/runtime.exs", "System.get_env(\"DATABASE_URL\")")]);
    assert_eq!((found.start(), found.port()), ("mix phx.server".into(), 4000));
    assert_eq!(found.migrations(), "mix ecto.migrate");
    assert_eq!(found.config.postgres.unwrap().url(), URL.replace("/app", "/shop_dev"));
}

#[test]
fn asp_net_with_its_database_in_another_project() {
    let web = r#"<Project Sdk="Microsoft.NET.Sdk.Web"><TargetFramework>net9.0</TargetFramework>
                 <ProjectReference Include="..\Data\Data.csproj" />"#;
    let found = guess(&[
        ("src/Api/Api.csproj", web),
        ("src/Api/Program.cs", "db.Database.Migrate(); app.MapHealthChecks(\"/healthz\");"),
        (
            "src/Api/appsettings.json",
            "{ // a comment\n \"ConnectionStrings\": { \"Shop\": \"Host=db;Database=x\" } }",
        ),
        ("src/Data/Data.csproj", r#"<PackageReference Include="Npgsql.EntityFrameworkCore.PostgreSQL" />"#),
    ]);
    let connection = "Server=localhost;Port=5432;Database=app;User Id=postgres;Password=postgres";
    assert_eq!(found.env()[1], format!("ConnectionStrings__Shop={connection}"));
    assert_eq!(found.start(), "dotnet bin/app/Api.dll --urls http://localhost:$PORT");
    assert_eq!(found.config.sandbox.packages, ["dotnet=9"]);
}
