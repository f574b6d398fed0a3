//! The files of `migrations` and `seed`, which the `mysql` program applies one by one.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use sandtest_resource::sql_files::{self, has_extension, is_down, name, natural};
use sandtest_sandbox::Output;
use sandtest_server::{Error, Result, Script};
use sandtest_spec::Config;
use sandtest_spec::config::SqlSource;

type Project = sql_files::Project<Error>;

const USE_A_COMMAND: &str =
    "let the folder's own tool apply it: `migrations = { run = \"…\" }` under [mysql]";
const DRIZZLES_BREAKPOINT: &str = "--> statement-breakpoint";
const CODE: &[&str] = &["cjs", "cs", "exs", "go", "java", "js", "kt", "mjs", "php", "py", "rb", "rs", "ts"];

/// Where the down part of a file begins, for the tools that keep both in one. Applying it would undo the file.
static DOWN_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?im)^[ \t]*(--|#)[ \t]*(migrate:down|\+goose[ \t]+down|\+migrate[ \t]+down|down migration|!downs|//@undo)",
    )
});
/// Flyway has an order of its own, and files that only undo others.
static FLYWAY_NAME: LazyLock<Regex> = LazyLock::new(|| regex(r"^([VUB][\d._]+|R)__"));
static CLIENT_ERROR: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?s)ERROR (\d+) \((\w+)\) at line (\d+): (.*)"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}

/// Finds the faults in the files of `[mysql]` that show without a server. It blocks.
pub fn check_files(config: &Config, root: &Path) -> sandtest_resource::Result<()> {
    for source in config.mysql.iter().flat_map(|settings| settings.migrations.iter().chain(&settings.seed)) {
        if let SqlSource::Files(item) = source {
            read(item, &config.dir, root)?;
        }
    }
    Ok(())
}

pub(crate) fn read(item: &str, dir: &Path, root: &Path) -> Result<Vec<Script>> {
    let (project, path) = (Project::new(dir, root), dir.join(item));
    let files = if path.is_dir() { list(&project, &path)? } else { project.expand(item)? };
    files
        .iter()
        .map(|path| Ok(Script { name: project.show(path), contents: contents(&project, path)? }))
        .collect()
}

/// The SQL in a folder, and the `migration.sql` or `up.sql` of each folder in it, in their natural order.
fn list(project: &Project, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = project.files_under(folder, 2)?;
    let is_sql = |path: &Path| has_extension(path, &["sql"]) || name(path).ends_with(".sql.gz");
    let is_numbered = |path: &Path| name(path).starts_with(|first: char| first.is_ascii_digit());
    let has_sql = files.iter().any(|path| is_sql(path));
    for path in &files {
        if has_extension(path, CODE) && (is_numbered(path) || !has_sql) {
            return Err(project.refuse(
                path,
                "is a migration in code, which sandtest cannot run itself",
                USE_A_COMMAND,
            ));
        } else if FLYWAY_NAME.is_match(&name(path)) {
            return Err(project.refuse(path, "is one of Flyway's migrations", USE_A_COMMAND));
        }
    }
    let is_in_place =
        |path: &Path| path.parent() == Some(folder) || ["migration.sql", "up.sql"].contains(&&*name(path));
    files.retain(|path| is_sql(path) && !is_down(path) && is_in_place(path));
    if has_sql && files.is_empty() {
        let help = "name a subfolder, or use a glob such as `FOLDER/**/*.sql`";
        return Err(project.refuse(folder, "has SQL only in subfolders", help));
    }
    natural(&mut files);
    Ok(files)
}

fn contents(project: &Project, path: &Path) -> Result<Vec<u8>> {
    let bytes = project.unpacked(path)?;
    // A dump has the bytes of binary columns as they are.
    let mut first_lines = bytes.split(|&byte| byte == b'\n').take(2);
    if first_lines.any(|line| line.starts_with(b"-- MySQL dump") || line.starts_with(b"-- MariaDB dump"))
        && str::from_utf8(&bytes).is_err()
    {
        return Ok(bytes);
    }
    let text = project.text(path)?;
    if let Some(marker) = DOWN_MARKER.find(&text) {
        let line = text[..marker.start()].matches('\n').count() + 1;
        return Err(project.refuse_line(path, line, "begins the down part of a migration", USE_A_COMMAND));
    }
    Ok(text.replace(DRIZZLES_BREAKPOINT, "").into())
}

/// Fails with the place of the statement that the server has refused.
pub(crate) fn check(script: &Script, output: Output) -> Result<()> {
    let errors = output.stderr.text();
    let Some(found) = CLIENT_ERROR.captures(&errors).filter(|_| !output.success()) else {
        return Error::check(&format!("applying {}", script.name), output).map(drop);
    };
    let (_, [code, state, line, message]) = found.extract();
    let mut lines = script.contents.split(|&byte| byte == b'\n');
    let source =
        line.parse::<usize>().ok().and_then(|line| lines.nth(line.checked_sub(1)?)).unwrap_or_default();
    Err(Error::Failed(format!(
        "{}:{line}: {} (MySQL error {code}, SQLSTATE {state})\n  | {}\n  help: correct the statement that starts there",
        script.name,
        message.trim_end(),
        sandtest_spec::clip(&String::from_utf8_lossy(source), 200),
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_folder(files: &[(&str, &[u8])]) -> Result<Vec<(String, Vec<u8>)>, String> {
        let root = tempfile::tempdir().unwrap();
        for (name, contents) in files {
            let path = root.path().join("db").join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, contents).unwrap();
        }
        let scripts = read("db", root.path(), root.path()).map_err(|error| error.to_string())?;
        Ok(scripts.into_iter().map(|script| (script.name, script.contents)).collect())
    }

    #[test]
    fn only_the_up_parts_apply_and_in_natural_order() {
        let files = [
            "10_b.up.sql",
            "2.undo.a.sql",
            "10_b.down.sql",
            "2_a.sql",
            "3_c/migration.sql",
            "meta/x.sql",
            "notes.md",
        ];
        let names =
            read_folder(&files.map(|name| (name, &b""[..]))).unwrap().into_iter().map(|(name, _)| name);
        assert_eq!(Vec::from_iter(names), ["db/2_a.sql", "db/3_c/migration.sql", "db/10_b.up.sql"]);
    }

    #[test]
    fn what_only_its_own_tool_can_apply_is_refused() {
        for (name, contents, problem) in [
            ("1.sql", &b"select 1;\n-- migrate:down\ndrop table t;"[..], "db/1.sql:2: begins the down part"),
            ("V1__a.sql", b"", "Flyway"),
            ("1_a.py", b"", "in code"),
            ("a/b.sql", b"", "only in subfolders"),
            ("1.sql", b"select '\xff';", "not UTF-8"),
        ] {
            assert!(read_folder(&[(name, contents)]).unwrap_err().contains(problem), "{name}");
        }
    }

    #[test]
    fn a_dump_keeps_its_binary_data_and_other_text_loses_its_mark_and_carriage_returns() {
        let dump = b"-- MySQL dump 10.13\ninsert into t values (_binary '\xff\r\n');";
        let scripts = read_folder(&[("1.sql", dump), ("2.sql", b"\xef\xbb\xbfselect\r\n1;")]).unwrap();
        assert_eq!([&scripts[0].1[..], &scripts[1].1], [&dump[..], b"select\n1;"]);
    }
}
