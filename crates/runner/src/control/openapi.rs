//! The API's OpenAPI document.

use http::Method;
use schemars::Schema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::VERSION;
use super::api::{NewSession, OpenedSession, Refusal};
use super::http::SESSIONS;
use super::routes::ROUTES;

/// The OpenAPI document of the control API.
pub fn openapi_document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let refusal = schemas.subschema_for::<Refusal>();
    let content = |schema: &Schema| json!({ "application/json": { "schema": schema } });
    let operation = |method: &Method, summary: &str, [request, response]: [Schema; 2]| {
        let mut operation = json!({
            "summary": summary,
            "responses": {
                "200": { "description": "Done", "content": content(&response) },
                "4XX": { "description": "The request is wrong", "content": content(&refusal) },
                "503": { "description": "The stack has failed, so the run must stop", "content": content(&refusal) },
            },
        });
        if method == Method::POST {
            operation["requestBody"] = json!({ "content": content(&request) });
        }
        json!({ method.as_str().to_lowercase(): operation })
    };

    let summary = "Open a session with a stack of its own; it ends when the client closes the response, which is one line";
    let bodies = [schemas.subschema_for::<NewSession>(), schemas.subschema_for::<OpenedSession>()];
    let mut paths = json!({ SESSIONS: operation(&Method::POST, summary, bodies) });
    for route in ROUTES {
        paths[route.path] = operation(&route.method, route.summary, (route.schemas)(&mut schemas));
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "sandtest's control API", "version": VERSION.to_string() },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": schemas.take_definitions(true),
        },
    })
}
