//! Reading the JUnit reports of other runners.
//!
//! The format has no specification. Hurl's suites have no name and its text has raw control characters,
//! Schemathesis gives a case several failures, and Node nests suites, so this parser accepts cases at any
//! depth.

use std::time::Duration;

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use sandtest_spec::Decoded;

/// How many cases a report may have.
const MAX_CASES: usize = 200_000;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Report {
    pub cases: Vec<Case>,
    /// Whether a total, or an element outside the cases, says that something failed.
    pub reports_failure: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Case {
    /// The name, after its class name if that is different.
    pub name: String,
    pub duration: Duration,
    pub failures: Vec<Reason>,
    pub skipped: Option<Reason>,
    /// What it printed.
    pub output: String,
}

/// The content of a `<failure>`, `<error>` or `<skipped>` element.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Reason {
    pub message: String,
    pub details: String,
}

impl Case {
    pub fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }

    /// The text of each failure, followed by the case's output.
    pub fn failure_text(&self) -> String {
        let failures = self.failures.iter().map(|failure| match failure.details.trim() {
            "" => &failure.message,
            _ => &failure.details,
        });
        let parts =
            failures.chain([&self.output]).map(|part| part.trim_end().trim_start_matches(['\r', '\n']));
        parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}

impl Reason {
    /// The first line that is not blank.
    pub fn headline(&self) -> Option<&str> {
        self.message.lines().chain(self.details.lines()).map(str::trim).find(|line| !line.is_empty())
    }
}

/// Parses a report. An error completes a sentence that starts with the file's name, such as "is empty".
pub(super) fn parse(bytes: &[u8]) -> Result<Report, String> {
    let xml = Decoded::new(bytes).with_line_feeds().text;
    if xml.trim().is_empty() {
        return Err("is empty".to_owned());
    }
    let mut reader = Reader::from_str(&xml);
    reader.config_mut().expand_empty_elements = true;
    let mut builder = Builder::default();
    loop {
        let step = match reader.read_event() {
            Ok(Event::Eof) => return builder.finish(),
            Ok(event) => builder.handle(event),
            Err(error) => Err(error.to_string()),
        };
        step.map_err(|why| {
            let read = xml.bytes().take(reader.buffer_position().try_into().unwrap_or(usize::MAX));
            format!("is not a JUnit report: line {}: {why}", read.filter(|&byte| byte == b'\n').count() + 1)
        })?;
    }
}

/// The kind of an open XML element.
#[derive(Clone, Copy, PartialEq)]
enum ElementKind {
    Suite,
    Case,
    Failure,
    Skipped,
    Output,
    Other,
}

#[derive(Default)]
struct Builder {
    report: Report,
    open: Vec<ElementKind>,
    has_root: bool,
}

impl Builder {
    fn handle(&mut self, event: Event<'_>) -> Result<(), String> {
        match event {
            Event::Start(element) => {
                let kind = self.start(&element)?;
                self.open.push(kind);
            }
            Event::End(_) => drop(self.open.pop()),
            Event::Text(text) => self.text(&String::from_utf8_lossy(&text)),
            Event::CData(text) => self.text(&String::from_utf8_lossy(&text)),
            Event::GeneralRef(reference) => self.text(&resolve(&reference)),
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, element: &BytesStart<'_>) -> Result<ElementKind, String> {
        let attribute = |name| attribute(element, name);
        let reason = || attribute("message").map(|message| Reason { message, details: String::new() });
        let (name, Report { cases, reports_failure }) = (element.local_name(), &mut self.report);
        let is_full = cases.len() == MAX_CASES;
        Ok(match (self.open.last(), name.as_ref(), cases.last_mut()) {
            (None | Some(ElementKind::Suite), b"testsuites" | b"testsuite", _) => {
                let totals = [attribute("failures")?, attribute("errors")?];
                *reports_failure |= totals.iter().any(|total| total.trim().parse().unwrap_or(0_u64) > 0);
                self.has_root = true;
                ElementKind::Suite
            }
            (None, other, _) => return Err(format!("it starts with <{}>", String::from_utf8_lossy(other))),
            (Some(ElementKind::Suite), b"testcase", _) if is_full => {
                return Err(format!("over {MAX_CASES} cases"));
            }
            (Some(ElementKind::Suite), b"testcase", _) => {
                cases.push(case(element)?);
                ElementKind::Case
            }
            (Some(ElementKind::Case), b"failure" | b"error", Some(case)) => {
                case.failures.push(reason()?);
                ElementKind::Failure
            }
            (Some(ElementKind::Case), b"skipped", Some(case)) => {
                case.skipped = Some(reason()?);
                ElementKind::Skipped
            }
            (Some(ElementKind::Case), b"system-out" | b"system-err", _) => ElementKind::Output,
            (_, other, _) => {
                *reports_failure |= matches!(other, b"failure" | b"error");
                ElementKind::Other
            }
        })
    }

    fn text(&mut self, text: &str) {
        let Some(case) = self.report.cases.last_mut() else { return };
        let target = match self.open.last() {
            Some(ElementKind::Failure) => case.failures.last_mut().map(|failure| &mut failure.details),
            Some(ElementKind::Skipped) => case.skipped.as_mut().map(|skipped| &mut skipped.details),
            Some(ElementKind::Output) => Some(&mut case.output),
            _ => None,
        };
        if let Some(target) = target {
            target.push_str(text);
        }
    }

    fn finish(self) -> Result<Report, String> {
        match (self.has_root, self.open.is_empty()) {
            (false, _) => Err("is not a JUnit report: it has no <testsuite>".to_owned()),
            (true, false) => Err("is cut off".to_owned()),
            (true, true) => Ok(self.report),
        }
    }
}

fn case(element: &BytesStart<'_>) -> Result<Case, String> {
    let [class, name, time, status] =
        ["classname", "name", "time", "status"].map(|it| attribute(element, it));
    let name = match (class?.trim(), name?.trim()) {
        ("", "") => "a case with no name".to_owned(),
        (only, "") | ("", only) => only.to_owned(),
        (class, name) if class == name => name.to_owned(),
        (class, name) => format!("{class}::{name}"),
    };
    let duration = time?.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    // CTest and GoogleTest may report a failure or a skip only in `status`.
    let status = status?;
    let from_status = || Reason { message: format!("its status is `{status}`"), details: String::new() };
    Ok(Case {
        name,
        duration: duration.unwrap_or_default(),
        failures: Vec::from_iter(
            matches!(&*status, "fail" | "failed" | "failure" | "error").then(from_status),
        ),
        skipped: matches!(&*status, "notrun" | "disabled" | "skipped").then(from_status),
        output: String::new(),
    })
}

/// The attribute's value, or an empty string if it is missing.
fn attribute(element: &BytesStart<'_>, name: &str) -> Result<String, String> {
    let Some(found) = element.try_get_attribute(name).map_err(|error| error.to_string())? else {
        return Ok(String::new());
    };
    // If the value has a reference that XML forbids, such as `&#0;`, it is kept raw rather than losing the
    // result.
    let value = found.normalized_value(XmlVersion::Implicit1_0);
    Ok(value.unwrap_or_else(|_| String::from_utf8_lossy(&found.value)).into_owned())
}

fn resolve(reference: &BytesRef<'_>) -> String {
    let name = String::from_utf8_lossy(reference);
    let character = reference.resolve_char_ref().ok().flatten().map(String::from);
    character.or_else(|| resolve_xml_entity(&name).map(String::from)).unwrap_or_else(|| format!("&{name};"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cases_are_found_in_any_layout_and_encoding() {
        let xml = "\u{feff}<?xml version='1.0'?><testsuite><testsuite>\
            <testcase classname='a.B' name='größe' time='1.5'><flakyFailure><system-out>no</system-out></flakyFailure></testcase>\
            </testsuite><testcase classname='x y' name='x y' time='-1'>\
            <failure message='one&#10;two'>a &lt;&#27;&#0; <![CDATA[<b>]]></failure><error>\n second\n</error>\
            <system-out>said</system-out></testcase>\
            <testcase name='later' status='notrun'/></testsuite>";
        let Report { cases, reports_failure } = parse(xml.as_bytes()).unwrap();
        assert_eq!(Vec::from_iter(cases.iter().map(|case| &*case.name)), ["a.B::größe", "x y", "later"]);
        assert_eq!(
            cases[0],
            Case { name: "a.B::größe".into(), duration: Duration::from_millis(1500), ..Case::default() }
        );
        assert_eq!(Vec::from_iter(cases[1].failures.iter().flat_map(Reason::headline)), ["one", "second"]);
        assert_eq!((&*cases[1].failures[0].details, &*cases[1].output), ("a <\x1b&#0; <b>", "said"));
        assert!(cases[2].skipped.is_some() && !reports_failure);

        let utf16: Vec<u8> = xml.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [&utf16, xml.replace('\n', "\r\n").as_bytes(), xml.replace('\n', "\r").as_bytes()] {
            assert_eq!(parse(saved).unwrap().cases, cases);
        }
    }

    #[test]
    fn a_failure_that_no_case_shows_is_noticed() {
        for inside in ["<testsuite errors='1'/>", "<error/>", "<a><testcase><failure/></testcase></a>"] {
            let xml = format!("<testsuites><testcase name='a'/>{inside}</testsuites>");
            assert!(parse(xml.as_bytes()).unwrap().reports_failure, "{inside}");
        }
    }

    #[test]
    fn too_many_cases_are_refused() {
        let xml = format!("<testsuite>{}</testsuite>", "<testcase/>".repeat(MAX_CASES + 1));
        assert_eq!(parse(xml.as_bytes()).unwrap_err(), "is not a JUnit report: line 1: over 200000 cases");
    }

    #[test]
    fn no_part_of_a_report_passes_for_a_whole_one() {
        let xml =
            "<?xml version='1.0'?>\n<testsuites><testsuite><testcase name='a'/></testsuite></testsuites>";
        assert_eq!(parse(xml.as_bytes()).unwrap().cases.len(), 1);
        for end in 0..xml.len() {
            assert!(parse(&xml.as_bytes()[..end]).is_err(), "{}", &xml[..end]);
        }
        assert_eq!(parse(b"\n<html/>").unwrap_err(), "is not a JUnit report: line 2: it starts with <html>");
    }
}
