//! `.http` files, as JetBrains' HTTP Client and VS Code's REST Client write them.

use indexmap::IndexMap;
use regex::regex;

use crate::{Body, Collection, Request, Test};

pub(crate) fn read(text: &str) -> Collection {
    let (mut variables, mut tests) = (IndexMap::new(), Vec::new());
    let lines: Vec<_> = text.lines().collect();
    for block in lines.chunk_by(|_, next| !next.starts_with("###")) {
        tests.extend(read_block(block, &mut variables));
    }
    Collection { variables: Some(variables), tests }
}

fn read_block(block: &[&str], variables: &mut IndexMap<String, String>) -> Option<Test> {
    let (mut test, mut request) = (Test::default(), Request { follow: true, ..Request::default() });
    let mut lines = block.iter().copied().peekable();
    let first = regex!(
        r"^(?:(?<method>[A-Z]+)\s+)?(?<url>(?:https?://|\{\{|/|[\w.-]+[:/]).*?)(?:\s+HTTP/[\d.]+)?\s*$"
    );
    while request.url.is_empty() {
        let line = lines.next()?.trim();
        if let Some(found) = regex!(r"^@([\w.-]+)\s*=\s*(.*)").captures(line) {
            variables.insert(found[1].into(), found[2].into());
        } else if let Some(found) = regex!(r"^(?:###+|(?:#|//)\s*@name\s*=?)\s*(\S.*)").captures(line) {
            test.name = found[1].trim_matches(['#', ' ']).into();
        } else if line.starts_with("< ") {
            test.skip("its pre-request script was not carried over");
        } else if is_comment(line) {
            request.follow &= !line.contains("@no-redirect");
        } else if let Some(found) = first.captures(line) {
            (request.method, request.url) =
                (found.name("method").map_or("GET", |it| it.as_str()).into(), found["url"].into());
        }
    }
    while let Some(more) =
        lines.next_if(|line| line.trim_start().starts_with(['?', '&']) || regex!(r"^\s+/").is_match(line))
    {
        request.url += more.trim();
    }
    for line in lines.by_ref().take_while(|line| !line.trim().is_empty()).filter(|line| !is_comment(line)) {
        match line.split_once(':') {
            _ if line.starts_with('>') => test.skip("its response handler was not carried over"),
            Some((name, value)) => request.headers.push((name.trim().into(), value.trim().into())),
            None => test.skip("it has a line that is no header"),
        }
    }
    let body: Vec<_> =
        std::iter::from_fn(|| lines.next_if(|line| !regex!(r"^(>>?!?|<>) ").is_match(line))).collect();
    if lines.any(|line| line.starts_with("> ")) {
        test.skip("its response handler was not carried over");
    }
    if body.iter().any(|line| regex!(r"^<@?\w* ").is_match(line) && !line.contains('>')) {
        test.skip("it sends a file; name that as `file`");
    } else if request.headers.iter().any(|(_, value)| value.starts_with("multipart/")) {
        test.skip("it sends a multipart body; write that as `multipart`");
    }
    if ["GRPC", "WEBSOCKET", "GRAPHQL"].contains(&&*request.method) {
        test.skip(format!("write it as a `{}` step", request.method.to_lowercase()));
    }
    let end =
        body.iter().rposition(|line| !line.trim().is_empty() && !is_comment(line)).map_or(0, |last| last + 1);
    request.body = Body::Text(body[..end].join("\n").trim_start_matches('\n').into());
    test.requests.push(request);
    Some(test)
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with('#') || line.trim_start().starts_with("//")
}
