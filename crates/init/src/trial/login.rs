//! Tries to sign up, log in, and then create one thing and read it back.

use regex::{Regex, regex};
use sandtest_spec::openapi::Document;
use sandtest_stack::{Result, Stack};
use serde_json::{Map, Value, json};

use super::client::{Client, Reply, Request};
use crate::routes::Routes;

const EMAIL: &str = "tester@example.com";
const USERNAME: &str = "tester";
const PASSWORD: &str = "made-up-Password-1";
/// How many paths are tried for each purpose.
const MAX_PATHS: usize = 24;

/// A request that succeeded, as a test repeats it.
pub(crate) struct Step {
    pub request: Request,
    pub status: u16,
    /// The variable to capture, and its JSONPath.
    pub capture: Option<(&'static str, String)>,
    /// What the response's JSON must hold.
    pub expected: Option<Value>,
    /// Whether it sends the captured token.
    pub has_token: bool,
}

struct Attempt<'a> {
    client: Client<'a>,
    routes: &'a Routes,
    document: Option<&'a Document>,
    token: Option<String>,
    steps: Vec<Step>,
}

/// The steps of a test, if the app lets a new user log in.
pub(super) async fn attempt(
    stack: &Stack,
    routes: &Routes,
    document: Option<&Document>,
) -> Result<Option<Vec<Step>>> {
    let mut attempt =
        Attempt { client: Client::new(stack).await?, routes, document, token: None, steps: Vec::new() };
    if attempt.sign_up().await.is_none() {
        return Ok(None);
    }
    if attempt.log_in().await.is_some() && attempt.create_and_read().await.is_none() {
        attempt.steps.truncate(2);
        attempt.read_own_user().await;
    }
    Ok(Some(attempt.steps))
}

impl Attempt<'_> {
    async fn sign_up(&mut self) -> Option<Reply> {
        let named = regex!(r"(?i)/(sign[_-]?up|register|registration|users?)/?$");
        let (name, user) = (json!({ "name": "Tester" }), json!({ "username": USERNAME }));
        let more = [
            json!({}),
            name.clone(),
            user.clone(),
            merge(&name, &user),
            json!({ "firstName": "Tester", "lastName": "Tester" }),
            merge(&name, &json!({ "confirmPassword": PASSWORD, "password_confirmation": PASSWORD })),
        ];
        let bodies = more.map(|more| merge(&json!({ "email": EMAIL, "password": PASSWORD }), &more));
        let mut requests = self.posts(named, &bodies);
        requests.retain(|request| {
            request.example.json.as_ref().is_some_and(|body| body.to_string().contains(PASSWORD))
        });
        requests.sort_by_key(|request| {
            request.example.target.contains("user") && !request.example.target.contains("sign")
        });
        self.first_success(requests).await
    }

    async fn log_in(&mut self) -> Option<Reply> {
        let named = regex!(r"(?i)/(log[_-]?in|sign[_-]?in|(access[_-])?tokens?|sessions?)/?$");
        let users =
            [json!({ "email": EMAIL }), json!({ "username": USERNAME }), json!({ "username": EMAIL })];
        let bodies = users.map(|user| merge(&user, &json!({ "password": PASSWORD })));
        let as_json = self.posts(named, &bodies);
        let as_form: Vec<_> = as_json.iter().map(|it| Request { is_form: true, ..it.clone() }).collect();
        let reply = self.first_success([as_json, as_form].concat()).await?;
        if let Some((path, token)) =
            find(&reply.json(), regex!(r"(?i)^(access_?token|token|jwt|access|key)$"))
        {
            self.token = token.as_str().map(str::to_owned);
            self.steps.last_mut()?.capture = self.token.as_ref().map(|_| ("token", path));
        }
        Some(reply)
    }

    async fn create_and_read(&mut self) -> Option<Reply> {
        let is_about_users =
            regex!(r"(?i)auth|user|log[_-]?(in|out)|sign|regist|token|session|password|admin|upload");
        let bodies = ["name", "title"].map(|field| json!({ field: "example" }));
        let mut requests = self.posts(regex!(r"[a-z]s/?$"), &bodies);
        requests.retain(|request| !is_about_users.is_match(&request.example.target));
        let created = self.first_success(requests).await?;
        let (path, id) = find(&created.json(), regex!(r"^(_?id|uuid)$"))?;
        let step = self.steps.last_mut()?;
        let collection = step.request.example.target.trim_end_matches('/').to_owned();
        step.capture = Some(("id", path.clone()));
        let text = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
        let reply = self.first_success(vec![Request::get(&format!("{collection}/{text}"))]).await?;
        let step = self.steps.last_mut()?;
        step.request.example.target = format!("{collection}/${{id}}");
        step.expected = Some(holding(&reply.json(), &id, &json!("${id}"))?);
        Some(reply)
    }

    async fn read_own_user(&mut self) -> Option<()> {
        let named = regex!(r"/(me|profile|user|whoami)/?$");
        let operations = self.document.iter().flat_map(|document| document.operations());
        let documented = operations.filter(|it| it.method == "GET" && named.is_match(&it.path));
        let paths = documented.map(|it| format!("{}{}", it.base, it.path)).chain(self.routes.matching(named));
        let reply =
            self.first_success(paths.take(MAX_PATHS).map(|path| Request::get(&path)).collect()).await?;
        let expected = holding(&reply.json(), &json!(EMAIL), &json!(EMAIL));
        self.steps.last_mut()?.expected.clone_from(&expected);
        expected.map(drop).or_else(|| self.steps.pop().map(drop))
    }

    /// Requests for the paths that match: the document's own, and then each of `bodies`.
    fn posts(&self, named: &Regex, bodies: &[Value]) -> Vec<Request> {
        let (mut requests, mut paths) = (Vec::new(), Vec::new());
        for (document, operation) in
            self.document.iter().flat_map(|it| it.operations().iter().map(move |op| (it, op)))
        {
            if operation.method == "POST" && named.is_match(&operation.path) && !operation.path.contains('{')
            {
                let mut example = document.example(operation);
                example.json.iter_mut().for_each(use_own_login);
                paths.push(example.target.clone());
                requests.extend(example.json.is_some().then(|| Request::new("POST", example)));
            }
        }
        if paths.is_empty() {
            paths = self.routes.matching(named);
        }
        let guessed = paths
            .iter()
            .take(MAX_PATHS)
            .flat_map(|path| bodies.iter().map(|body| Request::post(path, body.clone())));
        requests.into_iter().chain(guessed).collect()
    }

    /// Sends requests until one succeeds, and makes a step of that one.
    async fn first_success(&mut self, requests: Vec<Request>) -> Option<Reply> {
        let mut missing = Vec::new();
        for request in requests {
            if missing.contains(&request.example.target) {
                continue;
            }
            let mut sent = Request { follows_redirects: false, ..request.clone() };
            sent.example
                .headers
                .extend(self.token.iter().map(|it| ("Authorization".into(), format!("Bearer {it}"))));
            let reply = self.client.send(&sent).await;
            // A page of HTML comes with 200 even if it only shows the form again.
            if reply.is_success() && !reply.body.trim_start().starts_with('<') {
                let has_token = self.token.is_some();
                self.steps.push(Step {
                    request,
                    status: reply.status,
                    capture: None,
                    expected: None,
                    has_token,
                });
                return Some(reply);
            } else if [0, 404, 405].contains(&reply.status) {
                missing.push(request.example.target);
            }
        }
        None
    }
}

fn merge(first: &Value, second: &Value) -> Value {
    Map::from_iter(
        [first, second]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(k, v)| (k.clone(), v.clone())),
    )
    .into()
}

/// Puts the same user into every request, whatever the document's examples have.
fn use_own_login(body: &mut Value) {
    for (key, value) in body.as_object_mut().into_iter().flatten() {
        match key.to_lowercase() {
            _ if value.is_object() => use_own_login(value),
            key if key.contains("password") => *value = PASSWORD.into(),
            key if key.contains("email") => *value = EMAIL.into(),
            key if key == "username" => *value = USERNAME.into(),
            _ => {}
        }
    }
}

/// The JSONPath and the value of the first scalar under a key that matches.
fn find(json: &Value, key: &Regex) -> Option<(String, Value)> {
    let fields =
        || json.as_object().into_iter().flatten().filter(|(name, _)| regex!(r"^\w+$").is_match(name));
    let own = fields().find(|(name, value)| key.is_match(name) && (value.is_string() || value.is_number()));
    own.map(|(name, value)| (format!("$.{name}"), value.clone())).or_else(|| {
        fields().find_map(|(name, inner)| {
            find(inner, key).map(|(path, value)| (format!("$.{name}{}", &path[1..]), value))
        })
    })
}

/// The part of `json` that leads to `wanted`, with `shown` in its place.
fn holding(json: &Value, wanted: &Value, shown: &Value) -> Option<Value> {
    if json == wanted {
        return Some(shown.clone());
    }
    json.as_object()?.iter().find_map(|(key, inner)| Some(json!({ key: holding(inner, wanted, shown)? })))
}
