//! The services, variables and commands of GitHub Actions and GitLab CI.

use regex::regex;
use serde_json::Value;

use super::{Container, Declared, commands, entries, image, inner_port, items, variables};
use crate::draft::guessed;
use crate::language::App;
use crate::tree::Tree;

pub(super) fn read(tree: &Tree, app: &App, declared: &mut Declared) {
    let has_containers = declared.containers.iter().any(|container| container.value.resource().is_some());
    let named = regex!(r"^(\.github/workflows/[^/]+\.ya?ml|\.gitlab-ci\.yml)$");
    // Only a workflow that runs tests shows what the app needs. The others hold what production has.
    let is_for_tests = |path: &&str| named.is_match(path) && tree.text(path).contains("test");
    for path in tree.all_paths().filter(is_for_tests) {
        let file = declared.yaml(tree, path);
        for (_, job) in entries(file.get("jobs").unwrap_or(&file)) {
            let scripts = items(&job["steps"]).iter().map(|step| &step["run"]);
            let scripts = scripts.chain(items(&job["before_script"])).chain(items(&job["script"]));
            let run: Vec<_> = scripts.filter_map(Value::as_str).flat_map(commands).collect();
            let runs_tests =
                run.iter().any(|command| regex!(r"test|jest|rspec|tox\b|verify").is_match(command));
            if !runs_tests || !app.is_built_by(&job.to_string()) {
                continue;
            }
            let tables = [&file["env"], &file["variables"], &job["env"], &job["variables"]].into_iter();
            let tables = tables.chain(items(&job["steps"]).iter().map(|step| &step["env"]));
            declared.env.push(guessed(tables.flat_map(variables).collect(), path));
            declared.ci_commands.extend(run);
            if !has_containers {
                declared
                    .containers
                    .extend(services(&job["services"]).map(|container| guessed(container, path)));
            }
        }
    }
}

/// GitHub has a map of services, and GitLab a list of images.
fn services(services: &Value) -> impl Iterator<Item = Container> {
    let named = entries(services).map(|(name, service)| (Some(name.as_str()), &service["image"], service));
    let listed = items(services).iter().map(|it| (it["alias"].as_str(), it.get("name").unwrap_or(it), it));
    named.chain(listed).filter_map(|(name, written, service)| {
        let image = image(written)?;
        let name = name.or(image.rsplit('/').next()?.split(':').next())?.to_owned();
        let (env, port) = (variables(&service["env"]), inner_port(&service["ports"]));
        Some(Container { name, image, args: Vec::new(), env, port, is_needed: true })
    })
}
