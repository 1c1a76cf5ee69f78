//! The description of the API, and that the answers keep to it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use nvme_proto::Lba;
use serde_json::{Value, json};

use crate::admin::start;
use crate::harness::{HOST, KEY, Scratch};
use crate::socket::request;

static DESCRIPTION: LazyLock<Value> = LazyLock::new(nvmeof_admin::api::openapi);

/// Checks `value` against the keywords of JSON Schema that the description uses. It is stricter than
/// the standard in that an object may have no member that is not described.
fn validate(value: &Value, schema: &Value, at: &str) -> Result<(), String> {
    let is_a = |kind: &Value| match kind.as_str() {
        Some("null") => value.is_null(),
        Some("boolean") => value.is_boolean(),
        Some("integer") => value.is_u64() || value.is_i64(),
        Some("number") => value.is_number(),
        Some("string") => value.is_string(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => panic!("{kind} is no type"),
    };
    let (items, members) = (|| value.as_array().into_iter().flatten(), value.as_object());
    for (keyword, rule) in schema.as_object().ok_or(format!("{at} is not described"))? {
        let choices = || rule.as_array().map_or(std::slice::from_ref(rule), Vec::as_slice).iter();
        let holds = match keyword.as_str() {
            "description" => true,
            "$ref" => {
                let named = rule.as_str().and_then(|it| DESCRIPTION.pointer(&it[1..]));
                validate(value, named.expect("the reference leads somewhere"), at).map(|()| true)?
            }
            "type" => choices().any(is_a),
            "enum" => choices().any(|it| it == value),
            "anyOf" => choices().any(|it| validate(value, it, at).is_ok()),
            "minimum" => !value.is_number() || value.as_f64() >= rule.as_f64(),
            "minItems" => Some(items().count() as u64) >= rule.as_u64(),
            "maxItems" => Some(items().count() as u64) <= rule.as_u64(),
            "items" => items().try_for_each(|it| validate(it, rule, at)).map(|()| true)?,
            "required" => {
                choices().all(|name| name.as_str().and_then(|it| value.get(it)).is_some())
            }
            "properties" | "additionalProperties" => {
                for (name, member) in members.into_iter().flatten() {
                    let own =
                        schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
                    validate(member, own, &format!("{at}.{name}"))?;
                }
                true
            }
            _ => panic!("this test does not know the keyword {keyword}"),
        };
        if !holds {
            return Err(format!("{at} is {value}, which breaks {keyword}: {rule}"));
        }
    }
    Ok(())
}

fn operations() -> impl Iterator<Item = (&'static String, &'static String, &'static Value)> {
    let members = |it: &'static Value| it.as_object().into_iter().flatten();
    members(&DESCRIPTION["paths"])
        .flat_map(move |(path, it)| members(it).map(move |(method, it)| (path, method, it)))
}

/// The operation of a line like `GET /v1/ports`.
fn operation(line: &str) -> Option<&'static Value> {
    let mut words = line.split([' ', '?']);
    let (method, path) = (words.next()?.to_lowercase(), words.next()?);
    let fits = |template: &str| {
        template.split('/').count() == path.split('/').count()
            && template
                .split('/')
                .zip(path.split('/'))
                .all(|(own, it)| own == it || own.starts_with('{'))
    };
    operations().find(|it| fits(it.0) && *it.1 == method).map(|it| it.2)
}

fn assert_content(value: &Value, part: &Value, at: &str) {
    assert_eq!(validate(value, &part["content"]["application/json"]["schema"], at), Ok(()));
}

/// Checks a whole HTTP answer, unless it is only a status.
pub(crate) fn assert_described(request: &str, answer: &str) {
    let line = request.lines().next().unwrap_or_default();
    let Some((_, body)) = answer.split_once("\r\n\r\n").filter(|it| !it.1.is_empty()) else {
        return;
    };
    let response = match answer.starts_with("HTTP/1.1 200") {
        true => &operation(line).expect("the route is described")["responses"]["200"],
        false => &DESCRIPTION["paths"]["/v1/server"]["get"]["responses"]["default"],
    };
    assert_content(&serde_json::from_str(body).expect("it is JSON"), response, line);
}

/// Checks what a command prints with `--json`.
pub(crate) fn assert_printed_is_described(command: &str, printed: &Value) {
    let line = match Vec::from_iter(command.split_whitespace())[..] {
        ["status", ..] => "GET /v1/status",
        ["port", "list"] => "GET /v1/ports",
        ["subsystem" | "namespace", "list"] => "GET /v1/subsystems",
        ["namespace", "list", _] => "GET /v1/subsystems/_/namespaces",
        ["host", "list"] => "GET /v1/hosts",
        ["volume", "list"] => "GET /v1/pools",
        _ => "POST /v1/reload",
    };
    let operation = operation(line).expect("the route is described");
    assert_content(printed, &operation["responses"]["200"], command);
}

impl Scratch {
    /// The status and the body of the answer to a line like `GET ports`.
    pub(crate) fn api(&self, line: &str, body: &Value) -> (u16, Value) {
        let text = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.exchange(&request(&line.replacen(' ', " /v1/", 1), &text));
        let body = answer.split_once("\r\n\r\n").and_then(|it| serde_json::from_str(it.1).ok());
        (answer[9..12].parse().expect("a status"), body.expect("it is JSON"))
    }
}

#[tokio::test]
async fn every_operation_takes_and_answers_what_is_described() {
    let (scratch, server) = start("[[pool]]\nname = 'fast'\npath = '.'\n");
    let (port, disks, volume) =
        ("ports/tcp/127.0.0.2:0", "subsystems/disks", "pools/fast/volumes/a");
    let mut used = BTreeSet::new();
    let mut ask = |method: &str, route: &str, body: Value| {
        let operation = operation(&format!("{method} /v1/{route}")).expect(route);
        used.insert(operation["operationId"].to_string());
        if !body.is_null() {
            assert_content(&body, &operation["requestBody"], route);
        }
        if method != "GET" && route != "upgrade" {
            let before =
                (scratch.read("a.toml"), scratch.api("GET pools/fast/volumes", &Value::Null));
            let (_, dry) = scratch.api(&format!("{method} {route}?dry_run=true"), &body);
            assert_eq!(dry["dry_run"], true, "{method} {route}: {dry}");
            let after =
                (scratch.read("a.toml"), scratch.api("GET pools/fast/volumes", &Value::Null));
            assert_eq!(before, after, "{method} {route}");
        }
        let (status, answer) = scratch.api(&format!("{method} {route}"), &body);
        assert_eq!(status, 200, "{method} {route}: {answer}");
        answer
    };
    let (none, namespaces) = (|| Value::Null, format!("{disks}/namespaces"));
    ask("PUT", port, json!({ "tos": 8, "tls": null, "allow": ["disks"], "ana": { "3": null } }));
    ask("PUT", &format!("{port}/ana"), json!({ "2": "inaccessible", "3": null }));
    let management = json!({ "pool": "fast", "capacity": "1GiB" });
    ask("PUT", "subsystems/lab", json!({ "cntlid": [1, 9], "management": management }));
    ask("PUT", "subsystems/lab/hosts/gpu", none());
    ask("PUT", "hosts/gpu", json!({ "max_iops": 9, "max_bandwidth": "1MiB" }));
    ask("PUT", "hosts/keyed", json!({ "dhchap_key": KEY }));
    ask("POST", &namespaces, json!({ "backend": "memory:1M", "block_size": 512, "nguid": "none" }));
    ask("PUT", &format!("{namespaces}/7"), json!({ "backend": "null:1M", "allow": [HOST] }));
    ask("PUT", volume, json!({ "size": "1MiB" }));
    ask("POST", &format!("{volume}/resize"), json!({ "size": 2 << 20 }));
    ask("PUT", &format!("{volume}@monday"), none());
    ask("PUT", "pools/fast/volumes/b", json!({ "from": "fast/a@monday", "subsystem": "disks" }));
    ask("POST", &format!("{namespaces}/7/accept"), none());
    ask("POST", "reload", none());

    let (_controller, disk) = server.open(1).await;
    disk.write(Lba(0), &[0; 512]).await.unwrap();
    let mut get = |route: &str| ask("GET", route, none());
    assert_eq!(get("server")["config"], json!(scratch.path("a.toml")));
    assert_eq!(get("status?interval=0.01")["subsystems"][0]["controllers"][0]["host"], HOST);
    assert_eq!(get(port), get("ports")[1]);
    assert_eq!(get(&format!("{port}/ana")), json!({ "2": "inaccessible" }));
    assert_eq!(get("subsystems/lab"), get("subsystems")[1]);
    assert_eq!(get(&format!("{namespaces}/7")), get(&namespaces)[1]);
    assert_eq!(
        [get("hosts/gpu"), get("subsystems/lab/hosts/gpu")],
        [0, 0].map(|it| get("hosts")[it].clone())
    );
    assert_eq!(get("pools/fast")["volumes"], get("pools")[0]["volumes"]);
    assert_eq!(get(&format!("{volume}@monday")), get("pools/fast/volumes")[1]);
    assert_eq!(get("openapi.json"), *DESCRIPTION);
    assert_eq!(serde_json::from_str::<Value>(&scratch.run("openapi")).unwrap(), *DESCRIPTION);

    assert_eq!(ask("POST", &format!("hosts/{HOST}/disconnect"), none())["disconnected"], 1);
    let (snapshot, null) = (format!("{volume}@monday"), format!("{namespaces}/7"));
    for route in
        [&snapshot, volume, &null, "subsystems/lab/hosts/gpu", "hosts/gpu", "subsystems/lab", port]
    {
        assert_eq!(ask("DELETE", route, none())["changed"], true, "{route}");
        let (status, answer) = scratch.api(&format!("GET {route}"), &none());
        assert_eq!((status, &answer["error"]["code"]), (404, &json!("not_found")), "{route}");
    }
    let upgraded =
        ask("POST", "upgrade", json!({ "program": env!("CARGO_BIN_EXE_reference-server") }));
    let _successor = crate::harness::Successor::new(upgraded["pid"].as_u64().unwrap() as u32);
    assert_eq!(used, operations().map(|it| it.2["operationId"].to_string()).collect());
}

#[test]
fn an_answer_that_strays_from_the_description_is_found_out() {
    let schema = json!({ "$ref": "#/components/schemas/Outcome" });
    assert_eq!(validate(&json!({ "changed": true, "warnings": ["a"] }), &schema, ""), Ok(()));
    for stray in [
        json!({ "changed": true }),
        json!({ "changed": 1, "warnings": [] }),
        json!({ "changed": true, "warnings": [1] }),
        json!({ "changed": true, "warnings": [], "nsid": -1 }),
        json!({ "changed": true, "warnings": [], "other": 1 }),
    ] {
        assert!(validate(&stray, &schema, "").is_err(), "{stray}");
    }
}
