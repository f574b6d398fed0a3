//! What is kept of the requests that were sent to a long-lived stack by hand.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use http::StatusCode;
use http::header::SET_COOKIE;
use indexmap::IndexMap;
use sandtest_http::{Head, SavedCookies};
use sandtest_stack::Stack;
use serde::{Deserialize, Serialize};

use super::ManualRequest;
use crate::describe::Route;
use crate::{Error, Result};

/// The oldest make room past these.
const MAX_ROUTES: usize = 200;
const MAX_USERS: usize = 1000;
/// A login comes first, so later steps are left out past these.
const MAX_LOGIN_STEPS: usize = 5;
const STEP_BYTES: usize = 16 << 10;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// Those that exist, by the status of their responses.
    pub routes: Vec<Route>,
    users: IndexMap<String, User>,
}

#[derive(Default, Serialize, Deserialize)]
struct User {
    cookies: SavedCookies,
    /// The requests that set the user's cookies, as steps. A test must repeat them.
    login: Vec<Vec<String>>,
}

impl History {
    pub fn read(stack: &Stack) -> Result<Self> {
        let Some(path) = stack.history_file() else { return Ok(Self::default()) };
        Self::load(&path).map_err(|source| Error::File { action: "read", path, source })
    }

    pub(super) fn update(stack: &Stack, change: impl FnOnce(&mut Self)) -> Result<()> {
        let Some(path) = stack.history_file() else { return Ok(()) };
        let update = || {
            // Testers may work on one stack side by side.
            let lock = File::create(path.with_extension("lock"))?;
            lock.lock()?;
            let mut history = Self::load(&path)?;
            change(&mut history);
            sandtest_store::replace_file(&path, serde_json::to_string(&history)?)
        };
        update().map_err(|source| Error::File { action: "write", path: path.clone(), source })
    }

    pub(super) fn cookies(&self, user: &str) -> SavedCookies {
        self.users.get(user).map(|user| user.cookies.clone()).unwrap_or_default()
    }

    pub(super) fn login(&self, user: &str) -> Vec<Vec<String>> {
        self.users.get(user).map(|user| user.login.clone()).unwrap_or_default()
    }

    /// `cookies` are those that the request's user has after the response `head`.
    pub(super) fn add(&mut self, request: &ManualRequest, head: &Head, cookies: SavedCookies) {
        if ![StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED].contains(&head.status) {
            let body = request.json().filter(|_| head.status.is_success());
            Route::of_request(&request.line(), request.service.clone(), body.as_ref())
                .merge_into(&mut self.routes);
            self.routes.drain(..self.routes.len().saturating_sub(MAX_ROUTES));
        }
        let Some(name) = &request.user else { return };
        let user = self.users.entry(name.clone()).or_default();
        // Many apps renew the session's cookie on every response, so a read counts only if it brings the first.
        let sets_cookie = head.redirects.iter().chain([head]).any(|it| it.headers.contains_key(SET_COOKIE));
        let is_login = sets_cookie && (user.login.is_empty() || !head.method.is_safe());
        if is_login
            && head.status.as_u16() < 400
            && let Some(mut step) = request.step().filter(|it| it.concat().len() <= STEP_BYTES)
        {
            step.push(format!("expect: {{ status: {} }}", head.status.as_u16()));
            if user.login.len() < MAX_LOGIN_STEPS && !user.login.contains(&step) {
                user.login.push(step);
            }
        }
        user.cookies = cookies;
        self.users.drain(..self.users.len().saturating_sub(MAX_USERS));
    }

    fn load(path: &Path) -> io::Result<Self> {
        match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            bytes => Ok(serde_json::from_slice(&bytes?)?),
        }
    }
}
