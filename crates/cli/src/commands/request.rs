use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use futures_util::TryStreamExt;
use sandtest_http::{Head, TextStream};
use sandtest_logging::LogIgnored;
use sandtest_runner::probe::{Body, ManualRequest, Probe, SavedTest, TestWriter};
use sandtest_runner::report::{TraceText, duration};
use sandtest_spec::redact::RedactedStream;
use sandtest_spec::{Redactor, escape_controls, parse_duration, parse_json};
use sandtest_stack::Record;
use sandtest_store::Store;
use tokio::time::timeout;

use crate::failure::{FAILED, Failure, Outcome};
use crate::interrupt::interruptible;
use crate::named::Named;
use crate::output;

/// The most that `@FILE` may hold.
const BODY_LIMIT: u64 = 256 << 20;
/// A saved test does not check a longer body.
const SAVED_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// GET, POST and so on
    method: String,
    /// A path on the tests' service, or a URL inside the sandbox
    path: String,
    /// Add a header
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// Send JSON; @FILE reads a file, and @- standard input
    #[arg(long, value_name = "BODY", allow_hyphen_values = true)]
    json: Option<String>,
    /// Send a body as it is, by default as a form; takes @FILE too
    #[arg(short, long, value_name = "BODY", conflicts_with = "json", allow_hyphen_values = true)]
    data: Option<String>,
    /// The service that gets a path
    #[arg(long)]
    service: Option<String>,
    /// Follow redirects
    #[arg(long)]
    follow: bool,
    /// Send the cookies that this user's earlier requests got, and keep new ones
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// Add the request and its response to this file, as a test
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// How long to wait for the response, and for each piece of its body
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    named: Named,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let stack = args.named.attach(cwd).await?;
    let (request, open) = (args.request()?, |path: &Path| File::open(path));
    let writer = match &args.save {
        Some(file) => {
            let plan = Record::get(&Store::open()?, &args.named.name(cwd)?)?.plan.reloaded()?;
            Some((file, TestWriter::new(&stack, plan, cwd.join(file), &request, &open)?))
        }
        None => None,
    };
    let probe = Probe::start(&stack).await?;
    let mut status = None;
    // An endless stream is ended with Ctrl-C, and its trace is wanted then too.
    let result = interruptible(show_response(&probe, &request, args.timeout, &mut status)).await;
    let trace = probe.trace(status).await?;
    write!(anstream::stderr(), "{}", TraceText(&trace))?;
    stack.exits().await?.iter().for_each(|exit| output::warning(exit.headline()));
    let body = result?;
    if let Some(((file, writer), status)) = writer.zip(status) {
        let SavedTest { name, line, warnings } = writer.save(status, body.as_deref(), &open)?;
        warnings.iter().for_each(output::warning);
        let place = format!("{}:{line}", file.display());
        output::note(format_args!(
            "\nSaved `{}`. Try it on a fresh stack: sandtest test {place}",
            escape_controls(&name)
        ));
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn request(&self) -> Result<ManualRequest, Failure> {
        let mut headers = self.headers.clone();
        let body = match (&self.json, &self.data) {
            (Some(json), _) => {
                let body = read_body(json)?;
                parse_json(&body).map_err(|error| {
                    Failure::usage(format!(
                        "--json is not valid JSON: {error}; to send it all the same, use -d"
                    ))
                })?;
                Body::Json(body)
            }
            (None, Some(data)) => {
                if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
                    headers.push(("Content-Type".into(), "application/x-www-form-urlencoded".into()));
                }
                Body::Raw(read_body(data)?)
            }
            (None, None) => Body::Raw(Vec::new()),
        };
        let (method, target, service) = (self.method.clone(), self.path.clone(), self.service.clone());
        Ok(ManualRequest {
            method,
            target,
            service,
            headers,
            body,
            follow: self.follow,
            user: self.user.clone(),
        })
    }
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("a header is written `Name: value`")?;
    Ok((name.to_owned(), value.trim().to_owned()))
}

fn read_body(argument: &str) -> Result<Vec<u8>, Failure> {
    let Some(path) = argument.strip_prefix('@') else { return Ok(argument.into()) };
    let mut body = Vec::new();
    let read = match path {
        "-" => io::stdin().take(BODY_LIMIT + 1).read_to_end(&mut body),
        _ => File::open(path).and_then(|file| file.take(BODY_LIMIT + 1).read_to_end(&mut body)),
    };
    match read {
        Ok(length) if length as u64 <= BODY_LIMIT => Ok(body),
        Ok(_) => Err(Failure::usage(format!("{argument} is larger than {} MiB", BODY_LIMIT >> 20))),
        Err(error) => Err(Failure::usage(format!("cannot read {path}: {error}"))),
    }
}

/// Returns the body, unless it is long or a stream of events.
async fn show_response(
    probe: &Probe<'_>,
    request: &ManualRequest,
    idle_timeout: Duration,
    status: &mut Option<u16>,
) -> Result<Option<String>, Failure> {
    let timed_out = |_| {
        Failure::new(FAILED, format!("nothing came for {}; `--timeout` waits longer", duration(idle_timeout)))
    };
    let failed = |error| Failure::new(FAILED, error);
    let mut response =
        timeout(idle_timeout, probe.send_manual(request)).await.map_err(timed_out)??.map_err(failed)?;
    *status = Some(response.head.status.as_u16());
    show_head(&response.head);
    let (mut printer, mut body) = (BodyPrinter::new(&response.head), Vec::new());
    while let Some(chunk) =
        timeout(idle_timeout, response.body.try_next()).await.map_err(timed_out)?.map_err(failed)?
    {
        printer.show(&chunk)?;
        if body.len() <= SAVED_BYTES {
            body.extend_from_slice(&chunk);
        }
    }
    printer.finish()?;
    let is_whole = body.len() <= SAVED_BYTES && !response.head.is_event_stream();
    Ok(is_whole.then(|| response.head.decode(&body).text))
}

fn show_head(head: &Head) {
    output::note(head.status);
    for (name, value) in &head.headers {
        output::note(format_args!("{name}: {}", escape_controls(&String::from_utf8_lossy(value.as_bytes()))));
    }
    output::note("");
}

/// Standard output. A pipe gets the body's bytes; a terminal gets text that cannot control it.
struct BodyPrinter {
    decoder: Option<TextStream>,
    redacted: RedactedStream,
    is_mid_line: bool,
}

impl BodyPrinter {
    fn new(head: &Head) -> Self {
        let decoder = io::stdout().is_terminal().then(|| head.text_stream());
        Self { decoder, redacted: RedactedStream::new(Redactor::current()), is_mid_line: false }
    }

    fn show(&mut self, chunk: &[u8]) -> io::Result<()> {
        let ready = self.redacted.push(chunk);
        self.write(&ready)
    }

    fn finish(&mut self) -> io::Result<()> {
        let rest = self.redacted.finish();
        self.write(&rest)
    }

    fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        let mut stdout = io::stdout();
        match &mut self.decoder {
            Some(decoder) => {
                stdout.write_all(escape_controls(&decoder.decode(chunk).replace('\r', "")).as_bytes())?
            }
            None => stdout.write_all(chunk)?,
        }
        self.is_mid_line = chunk.last().map_or(self.is_mid_line, |last| *last != b'\n');
        stdout.flush()
    }
}

impl Drop for BodyPrinter {
    /// Ends an unfinished line, so that later output starts at the margin.
    fn drop(&mut self) {
        // The held-back end of an interrupted body is written too. An error here is ignored in favour of the
        // body's own.
        self.finish().log_ignored();
        if self.is_mid_line && self.decoder.is_some() {
            output::note("");
        }
    }
}
