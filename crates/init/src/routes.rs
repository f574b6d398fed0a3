//! The paths that the app may serve. Most are only candidates, which a request to the running app confirms.

use indexmap::IndexSet;
use regex::{Regex, regex};

use crate::declared::Declared;
use crate::language::{App, Recipe, groups};
use crate::tree;

/// Paths that many apps have, without their code showing it in a string.
const USUAL: &[&str] =
    &["/", "/health", "/healthz", "/status", "/api/health", "/api", "/login", "/admin/login/", "/docs"];
const MAX_PREFIXES: usize = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Routes {
    /// Paths that handle `GET`, as far as the code shows.
    pub known: Vec<String>,
    /// The one that looks like a health check.
    pub health: Option<String>,
    /// Paths where the running app may offer its OpenAPI document.
    pub documents: Vec<String>,
    /// What the code has for any method. Each may need one of the prefixes.
    fragments: IndexSet<String>,
    prefixes: IndexSet<String>,
}

pub(crate) fn is_health_check(path: &str) -> bool {
    regex!(r"(?i)/_*(health|healthz|health[-_]?check|heartbeat|livez|ping|ready|readyz|up)_*/?$")
        .is_match(path)
}

impl Routes {
    pub fn find(app: &App, recipe: &Recipe, declared: &Declared) -> Self {
        // Only plain paths are kept: no parameters, wildcards or expressions.
        let is_plain = |path: &&String| regex!(r"^/[A-Za-z0-9_./-]*$").is_match(path);
        let known: IndexSet<_> =
            declared.health.iter().chain(&recipe.routes).filter(is_plain).cloned().collect();
        let health =
            declared.health.clone().or_else(|| known.iter().find(|path| is_health_check(path)).cloned());
        let prefix = regex!(r#"["'`]/?(api(?:/v[0-9]+)?|v[0-9]+)/?["'`]"#);
        let mut prefixes: Vec<_> = app.find_all(prefix).iter().map(|prefix| format!("/{prefix}")).collect();
        prefixes.extend(["/api/v1".into(), "/api".into()]);
        Self {
            known: known.into_iter().collect(),
            health,
            documents: recipe.documents.clone(),
            fragments: app.sources().flat_map(|(path, text)| fragments(path, text)).collect(),
            prefixes: IndexSet::<_>::from_iter(prefixes).into_iter().take(MAX_PREFIXES).collect(),
        }
    }

    /// Paths to try with `GET`, likeliest first. A path whose name promises an effect is left out.
    pub fn candidates(&self) -> Vec<String> {
        let has_effect = regex!(
            r"(?i)log[_-]?out|sign[_-]?out|delete|remove|reset|shutdown|restart|callback|oauth|debug|stream"
        );
        let mut composed = self.matching(regex!(""));
        composed.sort_by_key(|path| !is_health_check(path) && !path.ends_with("/status"));
        let usual = USUAL.iter().map(|path| (*path).to_owned());
        let all =
            self.known.iter().cloned().chain(usual).chain(composed).chain(self.documents.iter().cloned());
        IndexSet::<_>::from_iter(all.filter(|path| !has_effect.is_match(path))).into_iter().collect()
    }

    /// The fragments that match, each alone and after every prefix.
    pub fn matching(&self, pattern: &Regex) -> Vec<String> {
        let prefixed = |fragment: &String| {
            let prefixes = self.prefixes.iter().filter(|_| !regex!(r"^/(api|v[0-9])\b").is_match(fragment));
            Vec::from_iter(
                [""].into_iter()
                    .chain(prefixes.map(String::as_str))
                    .map(|prefix| format!("{prefix}{fragment}")),
            )
        };
        self.fragments.iter().filter(|fragment| pattern.is_match(fragment)).flat_map(prefixed).collect()
    }
}

/// The paths in a file's routing calls, alone and under what the file may be mounted at.
fn fragments(path: &str, text: &str) -> Vec<String> {
    let call = regex!(
        r#"(?x) (?: \.(?:get|post|route|use|Get|Post|GET|POST|HandleFunc|MapGet|MapPost)\(\s* | ::(?:get|post)\( ) ["'`](/[\w/-]*)["'`]
        | (?: \bpath | @(?:Get|Post|get|post|GetMapping|PostMapping) )\(\s*(?:path=)? (?:["']([\w/-]*)["']|\))
        | ["'](?:GET|POST)\ (/[\w/-]*)["']"#
    );
    let own = call
        .captures_iter(text)
        .map(|found| found.iter().skip(1).flatten().next().map_or("", |it| it.as_str()));
    let own: IndexSet<_> = own.map(|it| it.trim_start_matches('/')).collect();
    let named = regex!(
        r#"(?:prefix\s*[=:]\s*|@Controller\((?:\{\s*path:\s*)?|@RequestMapping\()["']/?([\w/-]+?)/?["']"#
    );
    let mut mounts = groups(named, text);
    if mounts.is_empty() {
        let stem = tree::name(path).split(['.', '_']).next().unwrap_or_default();
        let is_general = regex!(r"^(|index|main|app|server|urls|views|routes?|router|api|src)$");
        let name = if is_general.is_match(stem) { tree::name(tree::parent(path)) } else { stem };
        if !is_general.is_match(name) && regex!(r"^[\w-]+$").is_match(name) {
            mounts.extend(
                [name.to_owned()].into_iter().chain((!name.ends_with('s')).then(|| format!("{name}s"))),
            );
        }
        mounts.push(String::new());
    }
    let joined = |mount: &str, own: &str| {
        format!("/{}", Vec::from_iter([mount, own].into_iter().filter(|part| !part.is_empty())).join("/"))
    };
    mounts.iter().flat_map(|mount| own.iter().map(move |own| joined(mount, own))).collect()
}
