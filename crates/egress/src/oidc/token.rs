//! The token endpoint.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::SignedDuration;
use percent_encoding::percent_decode_str;
use rsa::sha2::{Digest, Sha256};
use serde_json::{Value, json};

use super::key::unverified_claims;
use super::{Claims, Grant, Parameters, Provider, Refusal, refuse, with_usual_claims};
use crate::request::Request;

/// The longest that RFC 6749 recommends.
const CODE_LIFETIME: SignedDuration = SignedDuration::from_mins(10);

impl Provider<'_> {
    pub(super) fn token(&self, request: &Request) -> Result<Value, Refusal> {
        let form = Parameters::of(request);
        let client = self.authenticate(request, &form)?;
        let (grant, refresh_token) = match form.get("grant_type") {
            Some("authorization_code") => {
                let grant = self.find(&form, "code", &client)?;
                self.check_code(&grant, &form)?;
                (grant.clone(), self.remember(Grant { is_code: false, ..grant })?)
            }
            Some("refresh_token") => (
                self.find(&form, "refresh_token", &client)?,
                form.get("refresh_token").unwrap_or_default().into(),
            ),
            Some("client_credentials") => {
                let audience = self.settings.users.first().and_then(|user| user.get("aud"));
                let claims = [("sub", Some(client.as_str().into())), ("aud", audience.cloned())];
                return self.access(&client, with(Claims::new(), claims), &form);
            }
            _ => return refuse("unsupported_grant_type", "discovery lists the values of `grant_type`"),
        };
        let mut tokens = self.access(&client, grant.user.clone(), &grant.asked)?;
        tokens["refresh_token"] = refresh_token.into();
        if grant.asked.get("scope").is_some_and(|scopes| scopes.split(' ').any(|scope| scope == "openid")) {
            let nonce = if grant.is_code { grant.asked.get("nonce").map(Value::from) } else { None };
            let claims = [
                ("aud", Some(client.into())),
                ("nonce", nonce),
                ("auth_time", Some(grant.logged_in.as_second().into())),
            ];
            tokens["id_token"] = self.sign(with(grant.user, claims))?.into();
        }
        Ok(tokens)
    }

    /// Returns the client's id. The signature of an assertion is not checked, since the stub has no key for it.
    fn authenticate(&self, request: &Request, form: &Parameters) -> Result<String, Refusal> {
        let basic = basic_credentials(request.header("authorization"));
        let asserted = form.get("client_assertion").and_then(unverified_claims);
        let (client, secret) = match &basic {
            Some((client, secret)) => (Some(client.as_str()), Some(secret.as_str())),
            None => (
                form.get("client_id").or_else(|| asserted.as_ref()?.get("sub")?.as_str()),
                form.get("client_secret"),
            ),
        };
        let Some(client) = client else { return refuse("invalid_client", "the request names no client") };
        self.check_client_id(client)?;
        if self.settings.client_secret.as_deref().is_some_and(|known| secret != Some(known)) {
            return refuse("invalid_client", "the request lacks the stub's `client_secret`");
        }
        Ok(client.to_owned())
    }

    /// The grant that the field `name` has. A code can be found only once.
    fn find(&self, form: &Parameters, name: &str, client: &str) -> Result<Grant, Refusal> {
        let (mut grants, value) = (self.grants.lock(), form.get(name).unwrap_or_default());
        let grant = if name == "code" { grants.remove(value) } else { grants.get(value).cloned() };
        match grant.filter(|grant| grant.is_code == (name == "code") && grant.issuer == self.settings.issuer)
        {
            Some(grant) if grant.asked.get("client_id") == Some(client) => Ok(grant),
            Some(_) => refuse("invalid_grant", format!("`{name}` was given to another client")),
            None => refuse("invalid_grant", format!("`{name}` is unknown, or has been used")),
        }
    }

    fn check_code(&self, Grant { asked, logged_in, .. }: &Grant, form: &Parameters) -> Result<(), Refusal> {
        let challenge = form.get("code_verifier").map(|verifier| match asked.get("code_challenge_method") {
            Some("S256") => URL_SAFE_NO_PAD.encode(Sha256::digest(verifier)),
            _ => verifier.to_owned(),
        });
        if self.now.duration_since(*logged_in) > CODE_LIFETIME {
            refuse("invalid_grant", "the code has expired")
        } else if form.get("redirect_uri") != asked.get("redirect_uri") {
            refuse("invalid_grant", "`redirect_uri` differs from that of the authorization request")
        } else if challenge.as_deref() != asked.get("code_challenge") {
            refuse("invalid_grant", "`code_verifier` does not match `code_challenge`")
        } else {
            Ok(())
        }
    }

    /// A response with an access token.
    fn access(&self, client: &str, claims: Claims, asked: &Parameters) -> Result<Value, Refusal> {
        let audience = asked.get("audience").or(asked.get("resource")).map(Value::from);
        let audience = audience.or_else(|| claims.get("aud").cloned()).unwrap_or_else(|| client.into());
        let (scope, id) = (asked.get("scope").map(Value::from), uuid::Uuid::new_v4().to_string());
        let granted = claims.get("scope").cloned().or(scope);
        let own = [
            ("aud", Some(audience)),
            ("client_id", Some(client.into())),
            ("scope", granted.clone()),
            ("jti", Some(id.into())),
        ];
        let mut response = json!({
            "access_token": self.sign(with(claims, own))?,
            "token_type": "Bearer",
            "expires_in": self.settings.lifetime.as_secs(),
        });
        if let Some(granted) = granted {
            response["scope"] = granted;
        }
        Ok(response)
    }

    fn sign(&self, claims: Claims) -> Result<String, Refusal> {
        let token = self.key.sign(with_usual_claims(self.settings, claims, self.now));
        token.or_else(|error| refuse("server_error", error.to_string()))
    }
}

/// `claims`, and those of `further` that have a value.
fn with<const N: usize>(mut claims: Claims, further: [(&str, Option<Value>); N]) -> Claims {
    claims.extend(further.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    claims
}

/// OAuth percent-encodes both parts (RFC 6749, section 2.3.1).
fn basic_credentials(header: &str) -> Option<(String, String)> {
    let decoded = String::from_utf8(STANDARD.decode(header.strip_prefix("Basic ")?).ok()?).ok()?;
    let (client, secret) = decoded.split_once(':')?;
    Some([client, secret].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()).into())
}
