//! The request that each admin command stands for.

use std::fmt::Display;
use std::io;
use std::path::{self, PathBuf};

use hyper::Method;
use nvmeof_target::{Address, Nqn};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::arguments::{HostFlags, HostVerb, NamespaceVerb, PortVerb, SubsystemVerb};
use super::tables;
use crate::Error;
use crate::listing::KEYS;
use crate::settings::BackendName;

pub(super) struct Request {
    pub(super) method: Method,
    pub(super) route: String,
    pub(super) body: Value,
    pub(super) answer: Answer,
}

/// How to show what the server says.
pub(super) enum Answer {
    Table(fn(Value) -> serde_json::Result<String>),
    /// What to print if something was changed, and if not.
    Words(&'static str, &'static str),
}

impl Request {
    pub(super) fn list(
        route: impl Into<String>,
        show: fn(Value) -> serde_json::Result<String>,
    ) -> Self {
        Self {
            method: Method::GET,
            route: route.into(),
            body: Value::Null,
            answer: Answer::Table(show),
        }
    }

    pub(super) fn post(route: impl Into<String>, answer: Answer) -> Self {
        Self { method: Method::POST, route: route.into(), body: Value::Null, answer }
    }

    fn put(route: String, body: Value) -> Self {
        Self { method: Method::PUT, route, body, answer: Answer::Words("done", "already so") }
    }

    fn delete(route: String) -> Self {
        let answer = Answer::Words("removed", "not there, so nothing was removed");
        Self { method: Method::DELETE, route, body: Value::Null, answer }
    }
}

pub(super) fn subsystem(verb: &SubsystemVerb) -> Request {
    match verb {
        SubsystemVerb::List => Request::list("subsystems", tables::subsystems),
        SubsystemVerb::Add(flags) => {
            let mut body = given(json!({
                "allow": names(&flags.allow_host),
                "allow_any_host": flags.allow_any_host.then_some(true),
                "cntlid": flags.cntlid,
                "serial": flags.serial,
                "model": flags.model,
            }));
            if !flags.allow_host.is_empty() {
                body["allow_any_host"] = Value::Null;
            } else if flags.allow_any_host {
                body["hosts"] = Value::Null;
            }
            Request::put(format!("subsystems/{}", segment(&flags.nqn)), body)
        }
        SubsystemVerb::Remove { nqn, force } => {
            Request::delete(format!("subsystems/{}?force={force}", segment(nqn)))
        }
    }
}

pub(super) fn namespace(verb: &NamespaceVerb) -> Result<Request, Error> {
    let route = |subsystem| format!("subsystems/{}/namespaces", segment(subsystem));
    Ok(match verb {
        NamespaceVerb::List { subsystem: None } => {
            Request::list("subsystems", tables::all_namespaces)
        }
        NamespaceVerb::List { subsystem: Some(nqn) } => {
            Request::list(route(nqn), tables::namespaces)
        }
        NamespaceVerb::Add(flags) => {
            let backend = match &flags.backend {
                BackendName::Path(path) => absolute(path)?,
                other => other.to_string(),
            };
            let body = given(json!({
                "backend": backend,
                "block_size": flags.block_size.map(|size| size.0),
                "uuid": text(&flags.uuid),
                "nguid": text(&flags.nguid),
                "ana_group": flags.ana_group.map(|group| group.0.get()),
                "read_only": flags.read_only,
                "write_cache": flags.write_cache,
                "hosts": flags.host.as_deref().map(names),
                "direct": flags.direct,
                "engine": text(&flags.engine),
            }));
            match flags.nsid {
                Some(nsid) => Request::put(format!("{}/{nsid}", route(&flags.subsystem)), body),
                None => {
                    Request { method: Method::POST, ..Request::put(route(&flags.subsystem), body) }
                }
            }
        }
        NamespaceVerb::Accept { subsystem, nsid } => Request::post(
            format!("{}/{nsid}/accept", route(subsystem)),
            Answer::Words("accepted", "there was nothing to accept"),
        ),
        NamespaceVerb::Remove { subsystem, nsid, force } => {
            Request::delete(format!("{}/{nsid}?force={force}", route(subsystem)))
        }
    })
}

pub(super) fn host(verb: &HostVerb) -> Result<Request, Error> {
    let route = |host| format!("hosts/{}", segment(host));
    Ok(match verb {
        HostVerb::List => Request::list("hosts", tables::hosts),
        HostVerb::Add(flags) => Request::put(route(&flags.nqn), host_settings(flags)?),
        HostVerb::Remove { nqn, subsystem: Some(subsystem), .. } => {
            Request::delete(format!("subsystems/{}/{}", segment(subsystem), route(nqn)))
        }
        HostVerb::Remove { nqn, keys: true, allow_without_key, .. } => {
            let names = KEYS.into_iter().chain(["dhchap_hash", "dhchap_group", "dhchap_discovery"]);
            let mut body: Value = names.map(|name| (name.to_owned(), Value::Null)).collect();
            if *allow_without_key {
                body["allow_without_key"] = true.into();
            }
            Request { method: Method::PUT, body, ..Request::delete(route(nqn)) }
        }
        HostVerb::Remove { nqn, .. } => Request::delete(route(nqn)),
        HostVerb::Disconnect { nqn, subsystem } => {
            let only = subsystem.as_ref().map(|it| format!("?subsystem={}", segment(it)));
            let route = format!("{}/disconnect{}", route(nqn), only.unwrap_or_default());
            Request::post(route, Answer::Words("disconnected", "not connected"))
        }
    })
}

fn host_settings(flags: &HostFlags) -> Result<Value, Error> {
    crate::keys::forbid_core_dumps()?;
    let file = |path: &Option<PathBuf>| path.as_ref().map(absolute).transpose();
    let body = given(json!({
        "allow": Some(names(&flags.subsystem)).filter(|names| !names.is_empty()),
        "dhchap_key": key(&flags.dhchap_key)?,
        "dhchap_ctrl_key": key(&flags.dhchap_ctrl_key)?,
        "tls_key": key(&flags.tls_key)?,
        "dhchap_key_file": file(&flags.dhchap_key_file)?,
        "dhchap_ctrl_key_file": file(&flags.dhchap_ctrl_key_file)?,
        "tls_key_file": file(&flags.tls_key_file)?,
        "dhchap_hash": flags.dhchap_hash,
        "dhchap_group": flags.dhchap_group,
        "allow_without_key": flags.allow_without_key.then_some(true),
    }));
    match body == json!({}) {
        true => Err("say what the host gets: --subsystem NQN, a key, or both".into()),
        false => Ok(body),
    }
}

/// The key, or for `-` the next line of standard input.
fn key(flag: &Option<String>) -> Result<Option<String>, Error> {
    if flag.as_deref() != Some("-") {
        return Ok(flag.clone());
    }
    let line = io::stdin().lines().next().ok_or("standard input has no line for a key")??;
    Ok(Some(line.trim_start_matches('\u{feff}').to_owned()))
}

pub(super) fn port(verb: &PortVerb) -> Request {
    let route = |url: &Address| format!("ports/{}/{}", url.scheme(), segment(url.socket()));
    match verb {
        PortVerb::List => Request::list("ports", tables::ports),
        PortVerb::Add(flags) => {
            let is_limited = flags.discovery_only || !flags.subsystem.is_empty();
            let mut body = given(json!({
                "subsystems": is_limited.then(|| names(&flags.subsystem)),
                "tls": text(&flags.tls),
                "tos": flags.tos,
                "retired": flags.retired,
            }));
            if flags.all_subsystems {
                body["subsystems"] = Value::Null;
            }
            Request::put(route(&flags.url), body)
        }
        PortVerb::Remove { url } => Request::delete(route(url)),
        PortVerb::Ana { url, state, group } => {
            let states = group.iter().map(|group| (group.0.to_string(), state.to_string()));
            Request::put(format!("{}/ana", route(url)), states.collect())
        }
    }
}

/// The settings without those whose flags were left out, since null would remove them.
fn given(settings: Value) -> Value {
    let all = settings.as_object().into_iter().flatten();
    let given = all.filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| (name.clone(), value.clone())).collect::<Map<_, _>>().into()
}

/// The server has another working directory. Links are kept: `/dev/disk/by-id` outlasts a reboot.
fn absolute(path: &PathBuf) -> Result<String, Error> {
    let text = path::absolute(path)?.into_os_string().into_string();
    text.map_err(|_| format!("{} is not UTF-8, as a setting must be", path.display()).into())
}

fn segment(name: impl Display) -> String {
    utf8_percent_encode(&name.to_string(), NON_ALPHANUMERIC).to_string()
}

fn text(value: &Option<impl Display>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

fn names(list: &[Nqn]) -> Vec<&str> {
    list.iter().map(Nqn::as_str).collect()
}
