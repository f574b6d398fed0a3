//! The endpoints that a browser is sent to, and that send it back to the app.

use maud::html;
use url::Url;

use super::{Claims, Grant, Parameters, Provider, Refusal, refuse};
use crate::stub_response::StubResponse;

impl Provider<'_> {
    /// A mistake is shown here and not passed to the app, so that the test's failure has it.
    pub(super) fn authorize(&self, asked: Parameters, user: &Claims) -> Result<StubResponse, Refusal> {
        let Some(client) = asked.get("client_id") else {
            return refuse("invalid_request", "`client_id` is missing");
        };
        self.check_client_id(client)?;
        if asked.get("response_type") != Some("code") {
            return refuse("unsupported_response_type", "`response_type` must be `code`");
        } else if !matches!(asked.get("code_challenge_method"), None | Some("S256" | "plain")) {
            return refuse("invalid_request", "`code_challenge_method` must be `S256` or `plain`");
        }
        let (target, issuer) = (target(&asked, "redirect_uri")?, self.settings.issuer.clone());
        let grant =
            Grant { is_code: true, issuer, user: user.clone(), asked: asked.clone(), logged_in: self.now };
        let code = self.remember(grant)?;
        let fields = Vec::from_iter([("code", &*code)].into_iter().chain(state(&asked)));
        match asked.get("response_mode") {
            None | Some("query") => Ok(redirect(target, fields)),
            Some("form_post") => Ok(post(&target, &fields)),
            Some(_) => refuse("invalid_request", "`response_mode` must be `query` or `form_post`"),
        }
    }
}

pub(super) fn log_out(asked: &Parameters) -> Result<StubResponse, Refusal> {
    const TARGET: &str = "post_logout_redirect_uri";
    match asked.get(TARGET) {
        Some(_) => Ok(redirect(target(asked, TARGET)?, state(asked))),
        None => Ok(StubResponse::new(None, "")),
    }
}

fn target(asked: &Parameters, name: &str) -> Result<Url, Refusal> {
    let url = asked.get(name).and_then(|url| url.parse().ok());
    url.map_or_else(|| refuse("invalid_request", format!("`{name}` must be an absolute URL")), Ok)
}

fn state(asked: &Parameters) -> Option<(&str, &str)> {
    Some(("state", asked.get("state")?))
}

fn redirect<'a>(mut target: Url, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> StubResponse {
    for (name, value) in fields {
        target.query_pairs_mut().append_pair(name, value);
    }
    StubResponse {
        status: 302,
        headers: vec![("location".into(), target.into())],
        ..StubResponse::new(None, "")
    }
}

fn post(target: &Url, fields: &[(&str, &str)]) -> StubResponse {
    let page = html! {
        body onload="document.forms[0].submit()" {
            form method="post" action=(target) {
                @for (name, value) in fields {
                    input type="hidden" name=(name) value=(value);
                }
            }
        }
    };
    StubResponse::new(Some("text/html; charset=utf-8"), page.into_string())
}
