//! The description of the API, made from its routes and its types.

use serde_json::{Value as Json, json};

use super::Refusal;
use super::answer::Answer;
use super::operations::{DRY_RUN, OPERATIONS, Operation};
use crate::schema::shape::{self, Member, Shapes};

/// The admin API as an OpenAPI 3.1 document.
pub fn openapi() -> Json {
    let (mut paths, mut shapes) = (json!({}), Shapes::default());
    for it in OPERATIONS {
        paths[format!("/v1/{}", it.path)][it.method.to_lowercase()] = operation(it, &mut shapes);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "The admin API of reference-server",
            "description": "HTTP/1.1 and JSON on a Unix socket. Answers may gain members.",
            "version": env!("CARGO_PKG_VERSION"),
        },
        "servers": [{ "url": "http://localhost", "description": "Through the admin socket" }],
        "paths": paths,
        "components": { "schemas": shapes.0 },
    })
}

fn operation(it: &Operation, shapes: &mut Shapes) -> Json {
    let content = |schema| json!({ "application/json": { "schema": schema } });
    let in_path = it.path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path.map(|name| parameter(name, "path"));
    let in_query = it.query.iter().map(|name| parameter(name, "query"));
    let error = [Member::required("error", "Why it failed.", Refusal::shape)];
    let mut operation = json!({
        "operationId": it.id,
        "summary": it.summary,
        "parameters": Vec::from_iter(in_path.chain(in_query)),
        "responses": {
            "200": { "description": "Success", "content": content((it.answer)(shapes)) },
            "default": {
                "description": "Failure",
                "content": content(shapes.named("Failure", "The answer to a request that fails.", error)),
            },
        },
    });
    if let Some(body) = it.body {
        operation["requestBody"] = json!({ "content": content(body(shapes)) });
    }
    operation
}

fn parameter(name: &str, place: &str) -> Json {
    let (text, switch) = (json!({ "type": "string" }), json!({ "type": "boolean" }));
    let (schema, help) = match name {
        DRY_RUN => (switch, "Check the request and say what it would do, but change nothing."),
        "force" => (switch, "Go ahead where the answer would be `needs_force`."),
        "interval" => (
            json!({ "type": "number", "minimum": 0, "maximum": 60 }),
            "Measure rates for this many seconds.",
        ),
        "nsid" => (shape::whole_number(), "The id of a namespace."),
        "transport" => (text, "`tcp` or `rdma`."),
        "socket" => (text, "An IP address and a port number, like `192.0.2.1:4420`."),
        "subsystem" | "host" => (text, "Its NQN."),
        "volume" => (text, "`NAME`, or `NAME@SNAPSHOT`."),
        _ => (text, "Its name."),
    };
    json!({ "name": name, "in": place, "required": place == "path", "schema": schema, "description": help })
}
