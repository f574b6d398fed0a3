//! What a step takes from its file and from the configuration.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use sandtest_spec::Config;
use sandtest_spec::read::{Entry, Node, Result, Scope, parse_timeout};
use sandtest_spec::schema::{Key, any_of, duration, key, map, of_type, one_or_more, string, text};
use serde_json::Value;

#[derive(Debug)]
pub(crate) struct Defaults {
    pub config: Config,
    /// Those of included files come first.
    headers: Vec<Entry>,
    timeout: Option<Node>,
    service: Option<Node>,
}

impl Defaults {
    pub const KEYS: &[Key] = &[
        key("headers", "Headers for every request", headers_schema),
        key("timeout", "How long one step may take", duration),
        key("service", "Where a request with only a path goes", string),
    ];

    /// Merges `defaults` tables together; a later one wins.
    pub fn read<'a>(config: &Config, tables: impl Iterator<Item = &'a Node>) -> Result<Arc<Self>> {
        let mut defaults = Self { config: config.clone(), headers: Vec::new(), timeout: None, service: None };
        for node in tables {
            let table = node.table(Self::KEYS)?;
            let headers = table.or_default("headers", distinct_headers)?;
            defaults.headers.retain(|old| !overrides(headers, old));
            defaults.headers.extend_from_slice(headers);
            defaults.timeout = table.get("timeout").cloned().or(defaults.timeout);
            defaults.service = table.get("service").cloned().or(defaults.service);
        }
        Ok(Arc::new(defaults))
    }

    /// Finds the mistakes in defaults that no step happens to use.
    pub fn check(&self, scope: &Scope<'_>) -> Result<()> {
        self.headers([scope; 2], None, false)?;
        self.timeout(scope, None)?;
        if let Some(node) = &self.service {
            self.origin(scope, Some(node), node)?;
        }
        Ok(())
    }

    /// Gives a `step` in JSON the headers and the service that it leaves to its file.
    pub fn add_to(&self, step: &mut Value) {
        for Entry { key, value, .. } in &self.headers {
            if step["headers"].is_null()
                || step["headers"].as_object().is_some_and(|own| !own.contains_key(&**key))
            {
                step["headers"][&**key] = value.to_json();
            }
        }
        if let (Some(service), None) = (&self.service, step.get("service")) {
            step["service"] = service.to_json();
        }
    }

    pub fn timeout(&self, scope: &Scope<'_>, own: Option<&Node>) -> Result<Duration> {
        match own.or(self.timeout.as_ref()) {
            Some(node) => scope.parse(node, "1s", parse_timeout),
            None => Ok(self.config.tests.timeout),
        }
    }

    /// The URL of the service that gets the path in `request`.
    pub fn origin(&self, scope: &Scope<'_>, own: Option<&Node>, request: &Node) -> Result<String> {
        self.port(scope, own, request).map(|port| self.config.scheme(port).origin(port))
    }

    fn port(&self, scope: &Scope<'_>, own: Option<&Node>, request: &Node) -> Result<u16> {
        if let Some(node) = own.or(self.service.as_ref()) {
            let name = scope.text(node)?;
            let port = if scope.is_unresolved(node) { Ok(80) } else { self.config.service_port(&name) };
            return port.map_err(|invalid| invalid.at(&node.span));
        }
        let (_, port) = self.config.default_service().ok_or_else(|| {
            if self.config.services.values().any(|service| service.port.is_some()) {
                let error = request.error("several services could get this request");
                error.help(
                    "name one as `service`: here, under `defaults`, or under `[tests]` in sandtest.toml",
                )
            } else {
                request
                    .error("no service has a `port` to send this request to")
                    .help("give one a port in sandtest.toml")
            }
        })?;
        Ok(port)
    }

    /// The headers to send, and those that are set to null.
    ///
    /// A default that needs a later capture is left out, so that a login can fetch the token for
    /// `Authorization: Bearer ${token}`. One that carries credentials waits for the user's own capture.
    pub fn headers(
        &self,
        [scope, own_scope]: [&Scope<'_>; 2],
        own: Option<&Node>,
        has_basic: bool,
    ) -> Result<(HeaderMap, Vec<HeaderName>)> {
        let own = own.map(distinct_headers).transpose()?.unwrap_or_default();
        let clashes = |entry: &Entry| has_basic && entry.key.eq_ignore_ascii_case("authorization");
        if let Some(entry) = own.iter().find(|entry| clashes(entry) && !entry.value.is_null()) {
            return Err(entry.error("`Authorization` cannot be used together with `basic`"));
        }
        let inherited = self.headers.iter().filter(|entry| {
            let scope = if sandtest_http::is_credential(&entry.key) { own_scope } else { scope };
            !overrides(own, entry)
                && !entry.value.one_or_more().iter().any(|value| scope.awaits_capture(value))
        });
        let (mut headers, mut removed) = (HeaderMap::new(), Vec::new());
        for entry in inherited.chain(own).filter(|entry| !clashes(entry)) {
            let name = scope.header_name(&entry.key_node())?;
            if entry.value.is_null() {
                removed.push(name);
                continue;
            }
            for value in entry.value.one_or_more() {
                headers
                    .try_append(&name, scope.header_value(value)?)
                    .map_err(|_| entry.error("too many headers"))?;
            }
        }
        Ok((headers, removed))
    }
}

pub(super) fn headers_schema() -> Value {
    map(any_of([one_or_more(text()), of_type("null")]))
}

fn overrides(headers: &[Entry], other: &Entry) -> bool {
    headers.iter().any(|entry| entry.key.eq_ignore_ascii_case(&other.key))
}

fn distinct_headers(node: &Node) -> Result<&[Entry]> {
    let (entries, mut seen) = (node.entries()?, std::collections::HashSet::new());
    match entries.iter().find(|entry| !seen.insert(entry.key.to_ascii_lowercase())) {
        Some(entry) => Err(entry
            .error(format!("the header `{}` is given twice", entry.key))
            .help("to send it twice, give it a list")),
        None => Ok(entries),
    }
}
