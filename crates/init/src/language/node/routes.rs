//! The plain paths that a Node app serves.

use regex::regex;

use crate::language::{App, groups};

pub(super) fn find(app: &App) -> Vec<String> {
    match app.framework {
        Some("NestJS") => nest(app),
        Some("Next.js") => next(app),
        _ => app.find_all(regex!(r#"\bapp\.get\(\s*["'`](/[^"'`]*)["'`]"#)),
    }
}

/// Next.js names each route by its file. A folder in parentheses is no part of the path.
fn next(app: &App) -> Vec<String> {
    let file = regex!(r"^(?:src/)?(?:app(/.*)/route|pages(/api/.*?)(?:/index)?)\.\w+$");
    let paths = app.sources().filter_map(|(path, _)| file.captures(path)?.iter().skip(1).flatten().next());
    paths.map(|path| regex!(r"/\([^/]*\)").replace_all(path.as_str(), "").into_owned()).collect()
}

fn nest(app: &App) -> Vec<String> {
    let prefix = match app.find(regex!(r#"enableVersioning\(|setGlobalPrefix\((?:["']([\w/-]+)["']\))?"#)) {
        Some((_, found)) if found.get(1).is_none() || app.find(regex!("enableVersioning")).is_some() => {
            return Vec::new();
        }
        Some((_, found)) => found[1].to_owned(),
        None => String::new(),
    };
    let mut routes = Vec::new();
    for (_, text) in app.sources() {
        let controllers = groups(regex!(r#"@Controller\(["']?([\w/-]*)["']?\)"#), text);
        let [controller] = controllers.as_slice() else { continue };
        for path in groups(regex!(r#"@Get\(["']?([\w/-]*)["']?\)"#), text) {
            let parts = [&prefix, controller, &path].map(|part| part.trim_matches('/'));
            routes.push(format!(
                "/{}",
                Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("/")
            ));
        }
    }
    routes
}
