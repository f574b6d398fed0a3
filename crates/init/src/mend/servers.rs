//! Cures for a server that is missing, cannot be had, or refuses the app's login.

use regex::regex;

use super::{Failure, Stage, cause};
use crate::database;
use crate::draft::{Draft, Server, guessed};
use crate::guess::Evidence;
use crate::language::groups;
use crate::report::Guess;
use crate::resource::Resource;

/// A resource that `output` shows a failed connection to, with the host name if the stack does not know that.
pub(crate) fn refused(draft: &Draft, output: &str) -> Option<(Resource, Option<String>)> {
    let failed =
        regex!(r"(?i)refused|error 111|connect call failed|can't connect|could not connect|ENOTFOUND");
    let address = regex!(r#"(?:\b([a-z][a-z0-9_-]*):|[:,] ?|port )([0-9]{4,5})\b"#);
    let addresses =
        output.lines().filter(|line| failed.is_match(line)).flat_map(|line| address.captures_iter(line));
    addresses.into_iter().find_map(|found| {
        let resource = Resource::ALL.into_iter().find(|it| it.port().to_string() == found[2])?;
        let host = found.get(1).map(|host| host.as_str().to_owned()).filter(|host| !draft.is_taken(host));
        let is_free = draft.services.iter().all(|service| service.value.port != Some(resource.port()));
        (is_free && (host.is_some() || !draft.has(resource))).then_some((resource, host))
    })
}

pub(super) fn add(evidence: &Evidence, draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    // No resource runs during set-up.
    if matches!(failure.stage, Stage::Setup(_)) {
        return None;
    }
    let (resource, host) = refused(draft, &failure.output)?;
    let why = format!("the app connects to {}:{}", host.as_deref().unwrap_or("localhost"), resource.port());
    if !draft.has(resource) {
        let is_main = resource.is_database() && draft.database().is_none();
        draft
            .servers
            .insert(if is_main { 0 } else { draft.servers.len() }, guessed(Server::new(resource), &why));
    }
    draft.servers.iter_mut().find(|server| server.value.resource == resource)?.value.hosts.extend(host);
    evidence.variables.apply(&evidence.app, draft);
    Some(Guess::new("resource", resource.title(), why))
}

pub(super) fn change_login(evidence: &Evidence, draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    let server = draft.database_mut().filter(|server| server.resource.is_sql())?;
    let refusals = [
        ("user", regex!(r#"(?:authentication failed for user|Access denied for user|role) \\?["']([\w-]+)"#)),
        ("database", regex!(r#"(?:Unknown database '|database \\?")([\w-]+)(?:'|\\?" does not exist)"#)),
    ];
    let (key, value) = refusals
        .into_iter()
        .find_map(|(key, refusal)| Some((key, groups(refusal, &failure.output).pop()?)))?;
    let written = database::login(&evidence.app).filter(|login| login.value.get(key) == Some(&value));
    let mut login = written.unwrap_or_else(|| guessed(server.login.value.clone(), "as the app asks for it"));
    // The migrations may name roles that have nothing to do with the app's login.
    if key == "user" && !login.value.contains_key("password") {
        return None;
    }
    login.value.insert(key, value);
    let keys = Vec::from_iter(login.value.keys().copied()).join(", ");
    (login.value != server.login.value).then(|| {
        server.login = login;
        Guess::new("login", keys, &server.login.why)
    })
}

/// Leaves out a version or an image that cannot be downloaded.
pub(super) fn drop_unavailable(draft: &mut Draft, failure: &Failure) -> Option<Guess> {
    let (output, reason) = (failure.output.to_lowercase(), cause(failure));
    let mut images =
        draft.services.iter().filter_map(|it| Some((it.value.name.clone(), it.value.image.as_ref()?)));
    if let Some((name, _)) =
        images.find(|(_, image)| image.split([':', '@']).next().is_some_and(|it| output.contains(it)))
    {
        draft.doubts.push(format!("the service `{name}` was left out: {reason}"));
        remove_service(draft, &name);
        return Some(Guess::new("service", format!("without {name}"), reason));
    }
    let mut servers = draft.servers.iter_mut().map(|server| &mut server.value);
    let server =
        servers.find(|server| server.version.is_some() && output.contains(server.resource.table()))?;
    server.version = None;
    Some(Guess::new("version", format!("the newest {}", server.resource.title()), reason))
}

pub(super) fn remove_service(draft: &mut Draft, name: &str) {
    draft.services.retain(|service| service.value.name != name);
    draft.services.iter_mut().for_each(|service| service.value.after.retain(|other| other != name));
}
