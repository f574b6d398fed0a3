//! Spring Boot, built with Maven or Gradle.

use std::collections::BTreeSet;

use regex::regex;

use super::{App, Language, Recipe, groups};
use crate::declared::Declared;
use crate::draft::{Step, Tools, guessed};
use crate::resource::Resource;
use crate::tree::Tree;

pub(super) const JAVA: Language = Language {
    manifests: MANIFESTS,
    extensions: &["java", "kt", "properties", "yaml", "yml"],
    tools: &["java", "jdk", "mvn", "gradle", "temurin"],
    frameworks: &[
        ("spring-boot-starter-web", "Spring Boot"),
        ("spring-boot-starter-webmvc", "Spring Boot"),
        ("spring-boot-starter-webflux", "Spring Boot"),
    ],
    default_port: 8080,
    dependencies,
    local_packages: |_, _| Vec::new(),
    recipe,
};

const MANIFESTS: &[&str] = &["pom.xml", "build.gradle.kts", "build.gradle"];
/// For a project that names no version. Spring Boot 3 needs at least 17.
const DEFAULT_VERSION: &str = "21";
/// A test's JVM is too short-lived to gain from the optimising compiler. The JVM's own caches are left alone, since
/// the ahead-of-time cache of JDK 25 runs the old classes of a jar that has been built again.
const QUICK_START: &str = "-XX:TieredStopAtLevel=1";

/// The names of the artifacts.
fn dependencies(tree: &Tree) -> BTreeSet<String> {
    let manifest = tree.first(MANIFESTS).map_or("", |path| tree.text(path));
    groups(regex!(r#"(?:<artifactId>|["'][\w.-]+:)([\w.-]+)"#), manifest).into_iter().collect()
}

fn recipe(app: &App, declared: &Declared) -> Recipe {
    let named = regex!(
        r"(?:java\.version>|JavaLanguageVersion\.of\(|VERSION_|Compatibility\s*=\s*.?)(?:1[._])?([0-9]+)"
    );
    let in_manifest =
        groups(named, app.tree.text(&app.manifest)).pop().map(|it| guessed(it, app.show(&app.manifest)));
    let version = in_manifest.or_else(|| declared.version(regex!(r"(?:jdk|temurin|corretto)[:-]([0-9]+)")));
    let (version, why) = version.map_or_else(
        || (DEFAULT_VERSION.into(), "the project names no version of Java".into()),
        |named| (named.value, format!("{} names this Java", named.why)),
    );
    let (package, build, jars) = match (app.manifest == "pom.xml", app.tree.has("gradlew")) {
        (true, _) => (Some("maven"), "mvn --batch-mode -DskipTests package", "target"),
        // A Gradle build works only with the version that its wrapper names.
        (false, true) => (None, "sh gradlew --no-daemon bootJar", "build/libs"),
        (false, false) => (Some("gradle"), "gradle --no-daemon bootJar", "build/libs"),
    };
    let packages = [format!("openjdk={version}")].into_iter().chain(package.map(Into::into)).collect();
    let setup = vec![guessed(Step::new(build), format!("from {}", app.show(&app.manifest)))];
    let properties = [
        (Resource::Postgres, "SPRING_DATASOURCE_URL", "jdbc:"),
        (Resource::Mysql, "SPRING_DATASOURCE_URL", "jdbc:"),
        (Resource::Mongodb, "SPRING_DATA_MONGODB_URI", ""),
        (Resource::Valkey, "SPRING_DATA_REDIS_HOST", ""),
        (Resource::Rabbitmq, "SPRING_RABBITMQ_HOST", ""),
    ];
    let used = properties.into_iter().filter(|(resource, ..)| app.client(*resource).is_some());
    let login = ["SPRING_DATASOURCE_USERNAME", "SPRING_DATASOURCE_PASSWORD"].map(|name| (name, ""));
    let variables = used.map(|(_, name, example)| (name, example)).chain(login);
    let when = |dependency, path: &str| Vec::from_iter(app.dependency(dependency).map(|_| path.to_owned()));
    Recipe {
        tools: Tools { packages: guessed(packages, why), setup, ..Tools::default() },
        starts: vec![guessed(
            format!("java {QUICK_START} -jar {jars}/*.jar --server.port=$PORT"),
            "the jar that the build makes, with the compiler that starts soonest",
        )],
        migrates_at_start: app.dependency(regex!("flyway|liquibase")).map(str::to_owned),
        variables: variables.map(|(name, example)| (name.into(), example.into())).collect(),
        routes: when(regex!("starter-actuator$"), "/actuator/health"),
        documents: when(regex!("^springdoc-openapi"), "/v3/api-docs"),
        ..Recipe::default()
    }
}
