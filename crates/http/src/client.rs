//! Sending a request: connection, cookies and redirects.

use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use url::{Position, Url};

use crate::connection::{Connection, Message};
use crate::jar::{self, Jar, SavedCookies};
use crate::pool::Pool;
use crate::{Body, Dial, Error, Head, Request, Response, WebSocket, redirect, root_cause};

/// Kept-alive connections and a cookie jar. Requests may run side by side.
pub struct Client {
    dialler: Arc<dyn Dial>,
    pool: Pool,
    jar: Mutex<Jar>,
}

impl Client {
    /// A client with no connections and an empty jar.
    pub fn new(dialler: Arc<dyn Dial>) -> Self {
        Self { dialler, pool: Pool::default(), jar: Mutex::default() }
    }

    /// Sends `request` and returns once the final response's head has arrived.
    pub async fn send(&self, mut request: Request) -> Result<Response, Error> {
        let mut redirects = Vec::new();
        for _ in 0..=redirect::LIMIT {
            let response = self.exchange(&request).await?;
            if !request.follow || !redirect::follow(&mut request, &response.head)? {
                return Ok(Response { head: Head { redirects, ..response.head }, ..response });
            }
            redirects.push(response.head);
        }
        Err(Error::TooManyRedirects { last: request.url.into() })
    }

    /// The names and values of the cookies that the response `head` set, latest first, and then of those that
    /// the jar holds for its URL.
    pub fn cookies(&self, head: &Head) -> Vec<(String, String)> {
        let mut cookies: Vec<_> = jar::set_by(&head.headers).map(|cookie| jar::pair(&cookie)).collect();
        cookies.reverse();
        cookies.extend(self.jar.lock().cookies_for(&head.site));
        cookies
    }

    /// The cookies in the jar.
    pub fn save_cookies(&self) -> SavedCookies {
        self.jar.lock().save()
    }

    /// Replaces the cookies in the jar.
    pub fn restore_cookies(&self, cookies: SavedCookies) {
        self.jar.lock().restore(cookies);
    }

    /// Has cookies expire by a clock that is `offset` ahead of the real one.
    pub fn set_clock_offset(&self, offset: jiff::SignedDuration) {
        self.jar.lock().set_clock_offset(offset);
    }

    /// Says which cookies were not kept, and why.
    pub fn refused_cookies(&self) -> Vec<String> {
        self.jar.lock().refusals()
    }

    /// Opens a connection for `request`, so that several can then be sent at the same moment.
    pub async fn prepare(&self, request: Request) -> Result<Prepared<'_>, Error> {
        let message = self.encode(&request)?;
        let mut connection = Connection::open(&*self.dialler, &request.url).await?;
        connection.ready().await.map_err(|error| no_response(&error))?;
        Ok(Prepared { client: self, connection, request, message })
    }

    /// Asks for a WebSocket. The inner error is the response of a server that refuses.
    pub async fn websocket(
        &self,
        mut request: Request,
    ) -> Result<Result<(Head, WebSocket), Response>, Error> {
        let key = generate_key();
        for (name, value) in [
            (header::CONNECTION, "Upgrade"),
            (header::UPGRADE, "websocket"),
            (header::SEC_WEBSOCKET_VERSION, "13"),
            (header::SEC_WEBSOCKET_KEY, &key),
        ] {
            request.headers.extend(HeaderValue::try_from(value).ok().map(|value| (name, value)));
        }
        let (connection, mut response) = self.deliver(&request.url, self.encode(&request)?).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(Err(self.receive(&request, connection, response)));
        }
        let accepted = response.headers().get(header::SEC_WEBSOCKET_ACCEPT);
        if accepted.is_none_or(|accepted| *accepted != derive_accept_key(key.as_bytes())) {
            return Err(Error::Malformed("its `Sec-WebSocket-Accept` is wrong".into()));
        }
        let upgraded = hyper::upgrade::on(&mut response).await.map_err(|error| no_response(&error))?;
        Ok(Ok((self.receive(&request, connection, response).head, WebSocket::new(upgraded).await)))
    }

    async fn exchange(&self, request: &Request) -> Result<Response, Error> {
        let (connection, response) = self.deliver(&request.url, self.encode(request)?).await?;
        Ok(self.receive(request, connection, response))
    }

    fn receive(
        &self,
        request: &Request,
        connection: Connection,
        response: http::Response<Incoming>,
    ) -> Response {
        let ((parts, incoming), site) = (response.into_parts(), request.site());
        if request.cookies {
            self.jar.lock().store(&parts.headers, &site);
        }
        let busy = self.pool.mark_busy(connection, parts.status);
        let (body, decompressed) = Body::decoding(incoming, busy, &parts.headers);
        let head = Head {
            method: request.method.clone(),
            url: request.url.clone(),
            site,
            status: parts.status,
            headers: parts.headers,
            decompressed,
            redirects: Vec::new(),
        };
        Response { head, body }
    }

    async fn deliver(
        &self,
        url: &Url,
        mut message: Message,
    ) -> Result<(Connection, http::Response<Incoming>), Error> {
        if let Some(mut kept) = self.pool.take(url).await {
            match kept.send(message).await {
                Ok(response) => return Ok((kept, response)),
                // hyper hands a request back only if not one byte of it was written.
                Err(mut error) => match error.take_message() {
                    Some(unsent) => message = unsent,
                    None => return Err(no_response(&error.into_error())),
                },
            }
        }
        let mut fresh = Connection::open(&*self.dialler, url).await?;
        let response = fresh.send(message).await.map_err(|error| no_response(&error.into_error()))?;
        Ok((fresh, response))
    }

    fn encode(&self, request: &Request) -> Result<Message, Error> {
        let url = &request.url;
        let invalid = |reason: String| Error::Url { url: url.to_string(), reason };
        if !matches!(url.scheme(), "http" | "https") {
            return Err(invalid("the scheme is neither http nor https".to_owned()));
        }
        let mut message = http::Request::builder()
            .method(&request.method)
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
            .body(Full::new(request.body.clone()))
            .map_err(|error| invalid(error.to_string()))?;
        let headers = message.headers_mut();
        if request.cookies
            && let Some(cookies) = self.jar.lock().header_for(&request.site())
        {
            headers.insert(header::COOKIE, cookies);
        }
        // hyper leaves the length of an empty body out, to which some servers respond with 411.
        if request.body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&request.method) {
            headers.insert(header::CONTENT_LENGTH, HeaderValue::from(0));
        }
        headers.extend(request.headers.clone());
        Ok(message)
    }
}

/// A request whose connection is open.
pub struct Prepared<'a> {
    client: &'a Client,
    connection: Connection,
    request: Request,
    message: Message,
}

impl Prepared<'_> {
    /// Sends it, and follows no redirect.
    pub async fn send(mut self) -> Result<Response, Error> {
        let response =
            self.connection.send(self.message).await.map_err(|error| no_response(&error.into_error()))?;
        Ok(self.client.receive(&self.request, self.connection, response))
    }
}

fn no_response(error: &hyper::Error) -> Error {
    Error::NoResponse(if error.is_incomplete_message() || error.is_canceled() {
        "the server closed the connection".to_owned()
    } else if error.is_parse_too_large() {
        "the server sent more than the limit of 100 headers or 408 KiB of them".to_owned()
    } else if error.is_parse() {
        format!("what the server sent is not valid HTTP/1.1 ({error})")
    } else {
        root_cause(error)
    })
}
