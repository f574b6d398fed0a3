//! sandtest's own calls to the object store.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::USER_AGENT;
use http::{HeaderValue, Method, StatusCode};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use sandtest_http::{Dial, Request, Transport};
use sandtest_relay::OWN_CLIENT;
use sandtest_sandbox::Sandbox;
use sandtest_server::{Error, Result};
use sandtest_spec::config::S3;
use url::Url;

/// The longest that S3 allows.
const SIGNATURE_LIFETIME: Duration = Duration::from_hours(7 * 24);
/// A page of a listing has at most 1,000 keys.
const MAX_BODY_BYTES: usize = 16 << 20;

/// One entry of a listing.
pub struct Object {
    /// Its whole key.
    pub key: String,
    /// In bytes.
    pub size: u64,
}

/// A client with the stack's own key.
pub struct Client<'a> {
    http: sandtest_http::Client,
    sandbox: Sandbox,
    settings: &'a S3,
}

impl<'a> Client<'a> {
    /// A client for the server in `sandbox`.
    pub fn new(sandbox: &Sandbox, settings: &'a S3) -> Self {
        Self { http: http_client(sandbox), sandbox: sandbox.clone(), settings }
    }

    /// The objects whose keys start with `prefix`, in order. It stops once it has more than `limit`.
    pub async fn list(&self, bucket: &str, prefix: &str, limit: usize) -> Result<Vec<Object>> {
        let ((bucket, credentials), mut objects, mut token) =
            (open(self.settings, bucket)?, Vec::new(), None);
        loop {
            let mut action = bucket.list_objects_v2(Some(&credentials));
            action.with_prefix(prefix);
            // XML can hold any key that MinIO allows.
            action.query_mut().remove("encoding-type");
            token.into_iter().for_each(|token: String| action.with_continuation_token(token));
            let body = self.call(Method::GET, sign(&action, self.sandbox.now().await?)?, &[]).await?;
            let page = ListObjectsV2::parse_response(&body).map_err(failure)?;
            objects.extend(
                page.contents.into_iter().map(|it| Object { key: it.key, size: it.size.unwrap_or(0) }),
            );
            token = page.next_continuation_token;
            if token.is_none() || objects.len() > limit {
                return Ok(objects);
            }
        }
    }

    pub(crate) async fn create_bucket(&self, name: &str) -> Result<()> {
        let (bucket, credentials) = open(self.settings, name)?;
        let url = sign(&bucket.create_bucket(&credentials), self.sandbox.now().await?)?;
        self.call(Method::PUT, url, &[StatusCode::CONFLICT]).await.map(drop)
    }

    /// Asks for a bucket that cannot exist. A server that is not ready gives another status than "not found".
    pub(crate) async fn check_ready(&self) -> Result<()> {
        let (bucket, credentials) = open(self.settings, "sandtest-probe")?;
        let url = sign(&bucket.list_objects_v2(Some(&credentials)), self.sandbox.now().await?)?;
        self.call(Method::GET, url, &[StatusCode::NOT_FOUND]).await.map(drop)
    }

    /// Returns the body if the status is 2xx or among `also_fine`.
    async fn call(&self, method: Method, url: Url, also_fine: &[StatusCode]) -> Result<String> {
        let mut request = Request::new(method, url);
        request.headers.insert(USER_AGENT, HeaderValue::from_static(OWN_CLIENT));
        let (mut response, mut bytes) = (self.http.send(request).await.map_err(failure)?, Vec::new());
        response.body.read_into(&mut bytes, MAX_BODY_BYTES).await.map_err(failure)?;
        let (status, body) = (response.head.status, String::from_utf8_lossy(&bytes));
        if status.is_success() || also_fine.contains(&status) {
            return Ok(body.into_owned());
        }
        let message = body.split_once("<Message>").and_then(|(_, rest)| rest.split_once('<'));
        Err(failure(format!("{status}: {}", message.unwrap_or_default().0)))
    }
}

/// An HTTP client whose requests all go to the server in `sandbox`, whatever fault that has.
pub fn http_client(sandbox: &Sandbox) -> sandtest_http::Client {
    sandtest_http::Client::new(Arc::new(Dialler(sandbox.clone())))
}

/// A URL with which, from `now` on, anybody in the sandbox may read an object, or with `writes`, replace it.
pub fn presign(settings: &S3, bucket: &str, key: &str, writes: bool, now: SystemTime) -> Result<Url> {
    let (bucket, credentials) = open(settings, bucket)?;
    if writes {
        sign(&bucket.put_object(Some(&credentials), key), now)
    } else {
        sign(&bucket.get_object(Some(&credentials), key), now)
    }
}

/// The server checks a signature against the sandbox's clock, which a test may have moved.
fn sign<'a>(action: &impl S3Action<'a>, now: SystemTime) -> Result<Url> {
    Ok(action.sign_with_time(SIGNATURE_LIFETIME, &now.try_into().map_err(failure)?))
}

fn open(settings: &S3, bucket: &str) -> Result<(Bucket, Credentials)> {
    let endpoint = format!("http://127.0.0.1:{}", S3::PORT).parse().map_err(failure)?;
    let bucket = Bucket::new(endpoint, UrlStyle::Path, bucket.to_owned(), settings.region.clone());
    Ok((bucket.map_err(failure)?, Credentials::new(&settings.access_key_id, &settings.secret_access_key)))
}

fn failure(reason: impl ToString) -> Error {
    Error::Client { server: S3::TITLE, reason: reason.to_string() }
}

struct Dialler(Sandbox);

impl Dial for Dialler {
    fn dial<'a>(&'a self, _: &'a Url) -> BoxFuture<'a, io::Result<Box<dyn Transport>>> {
        async { Ok(Box::new(self.0.dial_past_faults(S3::PORT).await?) as Box<dyn Transport>) }.boxed()
    }
}
