use std::process::ExitCode;

use bytesize::ByteSize;
use sandtest_sandbox::Limits;
use sandtest_stack::{Name, Record};
use sandtest_store::Store;
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::output;

const HEADINGS: [&str; 6] = ["NAME", "STATUS", "IMAGE", "PORTS", "LIMITS IN FORCE", "PROJECT"];
const UNREADABLE: &str = "unreadable";

type Entry = (Name, sandtest_stack::Result<Record>);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let entries = Record::list(&Store::open()?)?;
    entries.iter().filter_map(|(_, record)| record.as_ref().err()).for_each(output::warning);
    if args.json {
        output::json(&entries.iter().map(to_json).collect::<Vec<_>>())?;
    } else if entries.is_empty() {
        output::note("There is no long-lived stack; `sandtest up` starts one.");
    } else {
        let rows: Vec<_> =
            [HEADINGS.map(String::from)].into_iter().chain(entries.iter().map(to_row)).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..HEADINGS.len()).map(width).collect();
        for row in &rows {
            let cells: Vec<_> =
                row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
            output::line(cells.join("  ").trim_end())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn to_json((name, record): &Entry) -> Value {
    let Ok(record) = record else { return json!({"name": name, "status": UNREADABLE}) };
    json!({
        "name": name,
        "status": record.status,
        "ending": record.ending,
        "image": record.plan.config.sandbox.image.to_string(),
        "backend": record.plan.config.sandbox.backend,
        "project": project(record),
        "published": record.published,
        "limits": record.limits,
        "labels": record.plan.options.labels,
        "created": record.created,
        "updated": record.updated,
    })
}

fn to_row((name, record): &Entry) -> [String; 6] {
    let cells = match record {
        Ok(record) => [
            name.to_string(),
            record.status.to_string(),
            record.plan.config.sandbox.image.to_string(),
            record
                .published
                .iter()
                .map(|it| format!("{}->{}", it.host, it.port))
                .collect::<Vec<_>>()
                .join(", "),
            limits(record.limits),
            project(record).unwrap_or_default(),
        ],
        Err(_) => [name.as_str(), UNREADABLE, "", "", "", ""].map(String::from),
    };
    cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell })
}

fn project(record: &Record) -> Option<String> {
    (!record.plan.options.without_project).then(|| record.plan.config.dir.display().to_string())
}

fn limits(Limits { memory, cpus, processes }: Limits) -> String {
    let each = [
        memory.map(|bytes| format!("memory {}", ByteSize(bytes))),
        cpus.map(|cpus| format!("cpus {cpus}")),
        processes.map(|processes| format!("processes {processes}")),
    ];
    each.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
