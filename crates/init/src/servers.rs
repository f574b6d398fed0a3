//! Which resources and other containers the app needs.

use regex::regex;

use crate::declared::{Container, Declared};
use crate::draft::{Draft, Guessed, Server, Service, guessed};
use crate::language::{App, Recipe, groups};
use crate::resource::Resource;

/// The app's resources, its main database first.
pub(crate) fn choose(app: &App, recipe: &Recipe, declared: &Declared) -> Vec<Guessed<Server>> {
    let container = |resource| declared.containers.iter().find(|it| it.value.resource() == Some(resource));
    let has_driver = Resource::ALL.into_iter().any(|it| it.is_database() && app.client(it).is_some());
    let in_container = |resource: Resource| {
        let Guessed { value: container, why: file } = container(resource)?;
        // In a project of several apps, the container may be another one's.
        let is_own = app.client(resource).is_some()
            || if resource.is_database() { !has_driver } else { container.is_needed };
        is_own.then(|| format!("{file} has {}", container.image))
    };
    let by_client = |resource| Some(format!("the app uses {}", app.client(resource)?));
    let find = |why: &dyn Fn(Resource) -> Option<String>| {
        Resource::ALL.into_iter().filter(|it| it.is_database()).find_map(|it| Some(guessed(it, why(it)?)))
    };
    let database = match &recipe.dialect {
        Some(Guessed { value: name, why: file }) => {
            Resource::of_scheme(name).map(|resource| guessed(resource, format!("{file} names {name}")))
        }
        None => find(&in_container).or_else(|| find(&by_client)),
    };

    let has_containers = Resource::ALL.into_iter().any(|resource| in_container(resource).is_some());
    let others = Resource::ALL
        .into_iter()
        .filter(|it| !it.is_sql() && database.as_ref().is_none_or(|main| main.value != *it));
    let others = others.filter_map(|resource| {
        // A client alone says little where apps have it for an optional feature, or as one choice of several.
        let is_optional = resource == Resource::S3 || (resource == Resource::Mongodb && has_containers);
        Some(guessed(
            resource,
            in_container(resource).or(if is_optional { None } else { by_client(resource) })?,
        ))
    });
    let server = |Guessed { value: resource, why }: Guessed<Resource>| {
        let described = container(resource).map(|container| from_container(resource, &container.value));
        guessed(described.unwrap_or_else(|| Server::new(resource)), why)
    };
    database.clone().into_iter().chain(others).map(server).collect()
}

fn from_container(resource: Resource, container: &Container) -> Server {
    let major =
        groups(regex!(r"(?:postgres(?:ql)?|postgis|pgvector|mysql):(?:pg)?([0-9]+)"), &container.image).pop();
    let available = if resource == Resource::Postgres { 15..=18 } else { 8..=9 };
    let extensions = [("postgis", "postgis"), ("pgvector", "vector")];
    let is_new_name =
        is_host_name(&container.name) && Resource::ALL.iter().all(|it| it.table() != container.name);
    Server {
        version: major.and_then(|major| major.parse().ok()).filter(|major| available.contains(major)),
        hosts: Vec::from_iter(is_new_name.then(|| container.name.clone())),
        extensions: extensions
            .iter()
            .filter(|(image, _)| container.image.contains(image))
            .map(|it| it.1)
            .collect(),
        ..Server::new(resource)
    }
}

fn is_host_name(name: &str) -> bool {
    regex!(r"^[a-z]([a-z0-9_-]{0,50}[a-z0-9])?$").is_match(name) && name != "localhost"
}

/// Adds a service for each other container that the app depends on.
pub(crate) fn add_images(declared: &Declared, draft: &mut Draft) {
    // The stack has a mail catcher, and tests need no proxy or dashboard.
    let is_not_needed =
        regex!(r"mail(dev|hog|pit|catcher)|smtp|nginx|traefik|caddy|adminer|pgadmin|pgbouncer|minio/mc");
    for Guessed { value: container, why: file } in &declared.containers {
        let Container { name, image, args, env, port, is_needed } = container.clone();
        let is_usable = is_host_name(&name)
            && regex!(r"^\w[\w./-]*(:[\w.-]+)?(@sha256:\w+)?$").is_match(&image)
            && image != "host";
        if !is_needed
            || !is_usable
            || container.resource().is_some()
            || is_not_needed.is_match(&image)
            || draft.is_taken(&name)
        {
            continue;
        }
        let is_free = |port: &u16| {
            draft.services.iter().all(|it| it.value.port != Some(*port))
                && draft.servers.iter().all(|it| it.value.resource.port() != *port)
        };
        let env = env.iter().map(|(name, value)| (name.clone(), value.replace("${", "$${"))).collect();
        let service =
            Service { name, image: Some(image), args, env, port: port.filter(is_free), ..Service::default() };
        let own = draft.services.iter_mut().filter(|other| other.value.image.is_none());
        own.for_each(|other| other.value.after.push(service.name.clone()));
        draft.services.push(guessed(service, format!("{file} has the app depend on it")));
    }
}
