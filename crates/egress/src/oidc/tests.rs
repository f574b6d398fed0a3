use std::time::Duration;

use jiff::ToSpan;

use super::*;

/// The example of RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

struct Stub {
    settings: Oidc,
    grants: Grants,
    now: Timestamp,
}

impl Stub {
    fn new() -> Self {
        let users = vec![Claims::from_iter([("email".into(), "ada@a.test".into())])];
        let (issuer, client_secret) = ("https://idp.test/".into(), Some("s".into()));
        let settings =
            Oidc { issuer, users, lifetime: Duration::from_secs(60), client_id: None, client_secret };
        Self { settings, grants: Grants::default(), now: Timestamp::now() }
    }

    fn call(&self, path: &str, authorization: &str) -> StubResponse {
        let headers = [("authorization".into(), authorization.into())].into();
        let request = Request { url: format!("https://idp.test{path}"), headers, ..Request::default() };
        let key = Key::of(&self.settings.issuer).unwrap();
        let provider = Provider { settings: &self.settings, key, grants: &self.grants, now: self.now };
        provider.respond(Endpoint::of(&request).unwrap(), &request, &self.settings.users[0])
    }

    fn json(&self, path: &str, authorization: &str) -> Value {
        serde_json::from_slice(&self.call(path, authorization).chunks.concat()).unwrap()
    }

    /// The path that exchanges a new code for tokens.
    fn log_in(&self) -> String {
        let client = "client_id=app&redirect_uri=http://app/back";
        let query =
            format!("response_type=code&{client}&code_challenge={CHALLENGE}&code_challenge_method=S256");
        let location = &self.call(&format!("/authorize?{query}"), "").headers[0].1;
        let code = location.strip_prefix("http://app/back?").unwrap();
        format!(
            "/oauth/token?grant_type=authorization_code&{code}&{client}&client_secret=s&code_verifier={VERIFIER}"
        )
    }
}

#[test]
fn a_code_is_good_once_and_only_with_all_that_it_was_asked_for_with() {
    let mut stub = Stub::new();
    for (right, wrong, error) in [
        ("verifier=d", "verifier=x", "invalid_grant"),
        ("code_verifier", "other", "invalid_grant"),
        ("app/back", "app/other", "invalid_grant"),
        ("client_id=app", "client_id=other", "invalid_grant"),
        ("secret=s", "secret=x", "invalid_client"),
        ("authorization_code&code", "refresh_token&refresh_token", "invalid_grant"),
    ] {
        assert_eq!(stub.json(&stub.log_in().replace(right, wrong), "")["error"], error, "{wrong}");
    }
    let (exchange, late) = (stub.log_in(), stub.log_in());
    assert_eq!(stub.json(&exchange, "")["expires_in"], 60);
    assert_eq!(stub.json(&exchange, "")["error"], "invalid_grant");
    stub.now += 11.minutes();
    assert_eq!(stub.json(&late, "")["error_description"], "the code has expired");
}

#[test]
fn user_info_needs_a_token_that_is_signed_and_has_not_expired() {
    let mut stub = Stub::new();
    let bearer = format!("Bearer {}", stub.json(&stub.log_in(), "")["access_token"].as_str().unwrap());
    assert_eq!(stub.json("/userinfo", &bearer), json!({ "sub": "ada@a.test", "email": "ada@a.test" }));
    assert_eq!(stub.call("/userinfo", &bearer.replacen(".ey", ".ex", 1)).status, 401);
    stub.now += 1.minute();
    assert_eq!(stub.call("/userinfo", &bearer).status, 401);
}

#[test]
fn the_state_stays_text_in_a_form() {
    let query =
        "response_type=code&client_id=app&redirect_uri=http://app/&response_mode=form_post&state=%22%3E";
    let page = Stub::new().call(&format!("/authorize?{query}"), "").chunks.concat();
    assert!(str::from_utf8(&page).unwrap().contains(r#"name="state" value="&quot;&gt;""#));
}
