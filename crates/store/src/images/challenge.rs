use http_auth::ChallengeParser;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};

/// How a registry asks to be logged in to.
pub(super) enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String>, scope: Option<String> },
}

impl Challenge {
    /// The challenge in `headers`. If there are several, a bearer challenge wins.
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let bearer = values.flat_map(ChallengeParser::new).flatten().find_map(|challenge| {
            let parameter = |name: &str| {
                let (_, value) = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
                Some(value.to_unescaped())
            };
            if !challenge.scheme.eq_ignore_ascii_case("bearer") {
                return None;
            }
            let realm = parameter("realm")?;
            Some(Self::Bearer { realm, service: parameter("service"), scope: parameter("scope") })
        });
        bearer.or(headers.contains_key(WWW_AUTHENTICATE).then_some(Self::Basic))
    }
}
