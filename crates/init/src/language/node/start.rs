//! The commands that may start a package's server.

use regex::regex;

use super::Package;
use crate::database::migrates;
use crate::draft::{Guessed, guessed};
use crate::language::{groups, quoted};

pub(super) fn commands(package: &Package<'_>) -> Vec<Guessed<String>> {
    let app = package.app;
    let script = |name: &str| {
        let text = package.script(name)?;
        let why = format!("{} has it as `{text}`", app.show("package.json"));
        let (builds, rest) = split_builds(text);
        let is_built = name == "start" && !builds.is_empty();
        Some(guessed(if is_built { rest.to_owned() } else { package.run(name) }, why))
    };
    let runtime = if package.manager.program == "bun" { "bun" } else { "node" };
    let file = |path: &str, why: &str| {
        let path = path.trim_start_matches("./");
        let can_run = app.tree.has(path) && (runtime == "bun" || !path.ends_with("ts"));
        can_run.then(|| {
            guessed(
                format!("{runtime} {}", quoted(&format!("./{path}"))),
                format!("{} {why}", app.show(path)),
            )
        })
    };
    // A supervisor hides a crash, and may leave the foreground.
    let is_supervised =
        |name: &&str| regex!(r"\b(nodemon|pm2|forever)\b").is_match(package.script(name).unwrap_or_default());
    // Nest's `start` compiles again, so `start:prod` is preferred.
    let names = if app.uses("@nestjs/core") { &["start:prod", "start"][..] } else { &["start"] };
    let (supervised, plain): (Vec<_>, Vec<_>) = names.iter().copied().partition(is_supervised);

    let watched = ["start", "dev"].into_iter().filter(is_supervised).filter_map(|name| package.script(name));
    let watched = watched.flat_map(|text| groups(regex!(r"(?:nodemon|pm2 start) (\S+)$"), text));
    let listens =
        app.find(regex!(r"\.listen\(|Bun\.serve\(|\.lift\(")).and_then(|(path, _)| file(path, "listens"));
    let main = package.manifest["main"].as_str().and_then(|path| file(path, "is the package's `main`"));
    let mut commands: Vec<_> = plain.into_iter().filter_map(script).collect();
    commands
        .extend(watched.filter_map(|path| file(&path, "is what its script runs")).chain(listens).chain(main));
    commands
        .extend(["serve", "dev", "start:dev", "start:prod"].into_iter().chain(supervised).filter_map(script));
    commands
}

/// Splits `npm run build && node app.js` into the scripts that build, which need to run only once, and the rest.
pub(super) fn split_builds(script: &str) -> (Vec<String>, &str) {
    let whole = regex!(r"^((?:(?:npm run|(?:pnpm|yarn)(?: run)?) [\w:-]+ *&& *)+)(node [^&;]+)$");
    match whole.captures(script).map(|found| found.extract().1) {
        Some([builds, rest]) if !migrates(builds) && !regex!(r"seed|db").is_match(builds) => {
            (groups(regex!(r"([\w:-]+) *&&"), builds), rest)
        }
        _ => (Vec::new(), script),
    }
}
