//! Compose files: the app's own services, and the containers beside them.

use regex::regex;
use serde_json::Value;

use super::{Container, Declared, entries, image, inner_port, is_near, items, script, text, variables};
use crate::draft::guessed;
use crate::language::App;
use crate::resource::Resource;
use crate::tree::{self, Tree};

/// How many Compose files are compared.
const MAX_FILES: usize = 16;

/// Reads the file that suits the app best, and returns the Dockerfile that it builds the app with.
pub(super) fn read(tree: &Tree, app: &App, declared: &mut Declared) -> Option<String> {
    let named = regex!(r"(?i)^([\w-]+[._-])?(docker-)?compose([._-][\w.-]+)?\.ya?ml$");
    let mut paths = tree.paths();
    paths.retain(|path| named.is_match(tree::name(path)) && is_near(path, app));
    let files: Vec<_> =
        paths.into_iter().take(MAX_FILES).map(|path| (path, declared.yaml(tree, path))).collect();
    let (path, file) = files.iter().min_by_key(|(path, file)| {
        let resources =
            entries(&file["services"]).filter_map(|(_, it)| Resource::of_image(&image(&it["image"])?));
        let is_default = regex!(r"^(docker-)?compose\.ya?ml$").is_match(tree::name(path));
        let database = resources.filter(|resource| resource.is_database()).min();
        (database.is_none(), !is_default, database, path.contains("prod"))
    })?;

    let is_backing =
        |service: &Value| image(&service["image"]).and_then(|it| Resource::of_image(&it)).is_some();
    let services: Vec<_> = entries(&file["services"]).filter(|(_, it)| it["profiles"].is_null()).collect();
    let mut own: Vec<_> =
        services.iter().filter(|(name, it)| !is_backing(it) && runs_app(name, it, path, app, tree)).collect();
    own.sort_by_key(|(_, service)| is_worker(service) || port(service).is_none());
    let needed: Vec<_> = own.iter().flat_map(|(_, service)| dependencies(service)).collect();
    for (name, service) in services.iter().filter(|service| !own.contains(service)) {
        let Some(image) =
            image(&service["image"]).filter(|_| service["build"].is_null() || is_backing(service))
        else {
            continue;
        };
        let args = script(&service["command"]).and_then(|command| shlex::split(&command)).unwrap_or_default();
        let (env, is_needed) = (variables(&service["environment"]), needed.contains(&name.as_str()));
        let container = Container { name: (*name).clone(), image, args, env, port: port(service), is_needed };
        declared.containers.push(guessed(container, *path));
    }
    for (name, service) in own.iter().filter(|(_, service)| is_worker(service)) {
        let command = script(&service["command"]).map(|command| guessed(command, format!("from {path}")));
        declared.workers.extend(command.map(|command| ((*name).clone(), command)));
    }

    let (_, web) = own.first().filter(|(_, service)| !is_worker(service))?;
    declared.env.push(guessed(variables(&web["environment"]), *path));
    let command = script(&web["command"]).map(|command| command.replace("$$", "$"));
    declared.starts.extend(command.map(|command| guessed(command, format!("from {path}"))));
    declared.port = port(web);
    declared.add_health_check(&script(&web["healthcheck"]["test"]).unwrap_or_default());
    dockerfile(web, path)
}

/// Whether the service runs the app's code, as far as its build and its folders show.
fn runs_app(name: &str, service: &Value, path: &str, app: &App, tree: &Tree) -> bool {
    let Some(dockerfile) = dockerfile(service, path) else {
        // A file for the app's users names the app's published image.
        return regex!(r"^(api|app|backend|server|web)$").is_match(name)
            && !regex!(r"nginx|caddy|traefik|httpd").is_match(service["image"].as_str().unwrap_or_default());
    };
    let is_part_of_app =
        |path: &str| !app.folder.is_empty() && tree::strip_folder(path, &app.folder).is_some();
    let mounts_app = items(&service["volumes"]).iter().filter_map(text).any(|volume| {
        is_part_of_app(&(tree::join(tree::parent(path), volume.split(':').next().unwrap_or_default()) + "/"))
    });
    let is_other_part =
        regex!(r"(?i)front|client|\bui\b|docs|proxy|nginx|mail|playwright|e2e").is_match(name);
    let has_language = app.is_built_by(tree.text(&dockerfile));
    mounts_app || is_part_of_app(&dockerfile) || (is_near(&dockerfile, app) && has_language && !is_other_part)
}

fn dockerfile(service: &Value, path: &str) -> Option<String> {
    let build = service.get("build")?;
    let context = build.as_str().or(build["context"].as_str()).unwrap_or(".");
    let file =
        format!("{}/{}", context.trim_end_matches('/'), build["dockerfile"].as_str().unwrap_or("Dockerfile"));
    Some(tree::join(tree::parent(path), &file.replace("/./", "/")))
}

fn is_worker(service: &Value) -> bool {
    let command = script(&service["command"]).unwrap_or_default();
    regex!(r"\b(worker|arq|rqworker|sidekiq|dramatiq|queue:work)\b").is_match(&command)
        && !regex!(r"gunicorn|uvicorn|^/").is_match(&command)
}

fn port(service: &Value) -> Option<u16> {
    inner_port(&service["ports"]).or_else(|| inner_port(&service["expose"]))
}

fn dependencies(service: &Value) -> impl Iterator<Item = &str> {
    let listed =
        items(&service["depends_on"]).iter().chain(items(&service["links"])).filter_map(Value::as_str);
    listed.chain(entries(&service["depends_on"]).map(|(name, _)| name.as_str()))
}
