//! Converts the params of `http/request` to an HTTP request.

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use percent_encoding::percent_decode_str;
use sandtest_http::Request;
use sandtest_stack::Variables;
use serde::Deserialize;
use url::Url;

use crate::rpc::{Encoded, Error, Result, encode};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Params {
    pub request_id: String,
    pub timeout_ms: Option<u64>,
    pub stream_response: Option<bool>,
    method: String,
    url: Url,
    headers: Option<Vec<Header>>,
    body_base64: Option<Encoded>,
    redirect_policy: Option<Redirects>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    name: String,
    value: String,
    value_env_var: Option<String>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Redirects {
    Follow,
    Stop,
}

impl Params {
    pub fn take_request(&mut self, variables: &Variables) -> Result<Request> {
        let url = &self.url;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Error::invalid(format_args!(
                "the scheme must be http or https, not {}",
                url.scheme()
            )));
        }
        let method: Method = self
            .method
            .parse()
            .map_err(|_| Error::invalid(format_args!("{:?} is not a method", self.method)))?;
        let mut headers = HeaderMap::new();
        for sent in self.headers.iter().flatten() {
            let (name, value) = sent.parse(variables)?;
            // The HTTP client frames the body itself. A wrong length would hang or truncate the request.
            if name != header::CONTENT_LENGTH && name != header::TRANSFER_ENCODING {
                headers.try_append(name, value).map_err(|_| Error::invalid("there are too many headers"))?;
            }
        }
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        if !url.username().is_empty() || url.password().is_some() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let basic = format!("Basic {}", encode(&Vec::from_iter(percent_decode_str(&login))));
            headers.entry(header::AUTHORIZATION).or_insert(basic.try_into().map_err(Error::invalid)?);
        }
        let body = match self.body_base64.take() {
            Some(body) => body.or(Error::invalid)?,
            None => Vec::new(),
        };
        Ok(Request {
            headers,
            body: body.into(),
            follow: self.redirect_policy != Some(Redirects::Stop),
            ..Request::new(method, url.clone())
        })
    }
}

impl Header {
    fn parse(&self, variables: &Variables) -> Result<(HeaderName, HeaderValue)> {
        let invalid = |problem: &str| Error::invalid(format_args!("the header {:?} {problem}", self.name));
        let mut value = self.value.clone();
        if let Some(variable) = &self.value_env_var {
            value += variables
                .get(variable)
                .ok_or_else(|| invalid(&format!("needs {variable}, which is not set")))?;
        }
        let name = self.name.parse().map_err(|_| invalid("has an invalid name"))?;
        Ok((name, value.try_into().map_err(|_| invalid("has a control character in its value"))?))
    }
}
