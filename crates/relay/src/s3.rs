//! Names S3's calls as AWS's documentation does.

use std::collections::{HashMap, VecDeque};

use percent_encoding::percent_decode_str;
use sandtest_resource::{Record, blank_numbers};
use sandtest_spec::clip;

use crate::http::{Part, Reader, header};
use crate::{Decoder, OWN_CLIENT, Opaque, Sender};

const MAX_HEADERS: usize = 256;
/// S3 allows keys of 1,024 bytes.
const MAX_TEXT_BYTES: usize = 2500;

#[derive(Default)]
pub(crate) struct Connection {
    requests: Reader,
    responses: Reader,
    waiting: VecDeque<Call>,
    /// That of the response which is being read.
    status: u16,
}

struct Call {
    is_head: bool,
    /// `None` for a call of our own.
    text: Option<String>,
}

impl Decoder for Connection {
    fn feed(&mut self, sender: Sender, mut bytes: &[u8], records: &mut Vec<Record>) -> Result<(), Opaque> {
        loop {
            let reader = if sender == Sender::Client { &mut self.requests } else { &mut self.responses };
            match (sender, reader.next(&mut bytes)?) {
                (_, None) => return Ok(()),
                (Sender::Client, Some(Part::Head(head))) => self.begin_request(&head).ok_or(Opaque)?,
                (Sender::Client, Some(Part::End(_))) => {}
                (Sender::Server, Some(Part::Head(head))) => self.begin_response(&head).ok_or(Opaque)?,
                (Sender::Server, Some(Part::End(body))) => records.extend(self.end_response(&body)),
            }
        }
    }
}

impl Connection {
    fn begin_request(&mut self, head: &[u8]) -> Option<()> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(head).ok()?;
        self.requests.expect_body(request.headers);
        let is_own = header(request.headers, "user-agent").is_some_and(|agent| agent.starts_with(OWN_CLIENT));
        let text = if is_own { None } else { describe(&request) };
        self.waiting.push_back(Call { is_head: request.method == Some("HEAD"), text });
        Some(())
    }

    fn begin_response(&mut self, head: &[u8]) -> Option<()> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(head).ok()?;
        self.status = response.code?;
        let has_body = !self.waiting.front()?.is_head && !matches!(self.status, ..200 | 204 | 304);
        self.responses.expect_body(if has_body { response.headers } else { &[] });
        Some(())
    }

    fn end_response(&mut self, body: &[u8]) -> Option<Record> {
        let (status, body) = (self.status, String::from_utf8_lossy(body));
        let text = self.waiting.pop_front_if(|_| status >= 200)?.text?;
        let code =
            body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).filter(|_| status >= 400);
        let outcome = code.map_or_else(|| status.to_string(), |(code, _)| format!("{status} {code}"));
        Some(Record { shape: blank_numbers(&text) + &outcome, text, outcome, failed: status >= 400 })
    }
}

fn describe(request: &httparse::Request<'_, '_>) -> Option<String> {
    let (path, query) = request.path?.split_once('?').unwrap_or((request.path?, ""));
    let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
    let (host, path) = (header(request.headers, "host")?, percent_decode_str(path).decode_utf8_lossy());
    let target = match host.rsplit_once(".s3.").or_else(|| host.rsplit_once(".localhost")) {
        Some((bucket, _)) => format!("{bucket}{path}"),
        None => path.trim_start_matches('/').to_owned(),
    };
    let is_object = target.split_once('/').is_some_and(|(_, key)| !key.is_empty());
    let source =
        header(request.headers, "x-amz-copy-source").map(|it| percent_decode_str(it).decode_utf8_lossy());
    let has = |name: &str| query.contains_key(name);
    // What is left of the query names a part of the bucket or the object, such as `tagging`.
    let part =
        query.iter().find(|(name, value)| value.is_empty() && !["prefix", "delimiter"].contains(&&***name));
    let name = match (request.method?, is_object) {
        ("POST", true) if has("uploads") => "CreateMultipartUpload",
        ("POST", true) if has("uploadId") => "CompleteMultipartUpload",
        ("PUT", true) if has("uploadId") => "UploadPart",
        ("DELETE", true) if has("uploadId") => "AbortMultipartUpload",
        ("GET", true) if has("uploadId") => "ListParts",
        ("POST", false) if has("delete") => "DeleteObjects",
        (method, _) if let Some((part, _)) = part => {
            return Some(clip(&format!("{method} {target}?{part}"), MAX_TEXT_BYTES));
        }
        ("PUT", true) if source.is_some() => "CopyObject",
        ("GET", true) => "GetObject",
        ("HEAD", true) => "HeadObject",
        ("PUT", true) => "PutObject",
        ("DELETE", true) => "DeleteObject",
        ("GET", false) if target.is_empty() => "ListBuckets",
        ("GET", false) => "ListObjects",
        ("HEAD", false) => "HeadBucket",
        ("PUT", false) => "CreateBucket",
        ("POST", false) => "PostObject",
        ("DELETE", false) => "DeleteBucket",
        (method, _) => method,
    };
    let target = if is_object { &target } else { target.trim_end_matches('/') };
    let detail = match (source, query.get("prefix")) {
        (Some(source), _) => format!(" from {}", source.trim_start_matches('/')),
        (_, Some(prefix)) if !prefix.is_empty() => format!(" with prefix {prefix}"),
        _ => String::new(),
    };
    Some(clip(format!("{name} {target}{detail}").trim_end(), MAX_TEXT_BYTES))
}

#[cfg(test)]
mod tests {
    use crate::Protocol;
    use crate::Sender::{Client, Server};
    use crate::tests::decode;

    #[test]
    fn calls_are_found_whatever_their_bodies_hold() {
        let conversation: &[(_, &[u8])] = &[
            (Client, b"PUT /a%20b HTTP/1.1\r\nHost: up.s3.amazonaws.com\r\nTransfer-Encoding: chunked\r\n\r\n"),
            (Server, b"HTTP/1.1 100 Continue\r\n\r\n"),
            (Client, b"4\r\n\r\n\r\n\r\n0\r\nx-sum: 1\r\n\r\n"),
            (Server, b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"),
            (Client, b"HEAD /up/a HTTP/1.1\r\nHost: s3:9000\r\n\r\nGET /up?prefix=x&list-type=2 HTTP/1.1\r\nHost: s3\r\n\r\n"),
            (Server, b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n"),
            (Server, b"HTTP/1.1 404 No\r\nContent-Length: 25\r\n\r\n<Code>NoSuchBucket</Code>"),
            (Client, b"GET /up/a?tagging HTTP/1.1\r\nHost: s3\r\n\r\n"),
            (Server, b"HTTP/1.1 304 Same\r\n\r\n"),
        ];
        let expected = [
            "PutObject up/a b → 200",
            "HeadObject up/a → 200",
            "ListObjects up with prefix x ✗ 404 NoSuchBucket",
            "GET up/a?tagging → 304",
        ];
        assert_eq!(decode(Protocol::S3, conversation), expected);
    }
}
