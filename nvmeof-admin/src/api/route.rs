//! What a request asks for, by its method, path and body.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value as Json};

use super::operations::{DRY_RUN, OPERATIONS};
use super::{Change, Code, Refusal, Serve, VolumeChange};
use crate::schema::{Origin, Patch, Reader, Size, Table, Value, VolumePath};
use crate::{Address, Name, Nqn, Nsid, Provisioning};

const MAX_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) enum Call {
    Description,
    Server,
    /// With rates, if there is a time to measure them over.
    Status(Option<Duration>),
    Get(Item),
    Pools,
    Pool(Name),
    Volumes(Name),
    Volume(VolumePath),
    Change(Change),
    ChangeVolume(VolumeChange),
    Disconnect {
        host: Nqn,
        subsystem: Option<Nqn>,
    },
    Do(Task),
}

/// A part of the listing.
#[derive(Debug)]
pub(crate) enum Item {
    Ports,
    Port(Address),
    AnaStates(Address),
    Subsystems,
    Subsystem(Nqn),
    Namespaces(Nqn),
    Namespace(Nqn, Nsid),
    Hosts,
    Host(Nqn),
    Access { subsystem: Nqn, host: Nqn },
}

/// What changes a server. It does one at a time.
#[derive(Debug)]
pub(crate) enum Task {
    Reload,
    /// Finds the new sizes of disks, without a look at the file.
    Measure,
    Change(Order),
    /// With the program, unless that has the running one's path.
    Upgrade(Option<PathBuf>),
    Accept {
        subsystem: Nqn,
        nsid: Nsid,
    },
}

/// An edit of the file, and who wants it.
#[derive(Debug)]
pub(crate) struct Order {
    /// With none, the file is taken as it is.
    pub(crate) change: Option<Change>,
    pub(crate) asker: Asker,
}

/// Who makes a request, and whether in earnest.
#[derive(Clone, Debug)]
pub(crate) struct Asker {
    /// For the log.
    pub(crate) name: Arc<str>,
    pub(crate) mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Real,
    DryRun,
}

impl Mode {
    /// The form of a verb with which to report.
    pub(crate) fn verb(self, present: &str, past: &str) -> String {
        match self {
            Self::Real => past.to_owned(),
            Self::DryRun => format!("would {present}"),
        }
    }
}

impl Asker {
    /// Logs what was done, unless nothing was.
    pub(crate) fn record(&self, changes: &[String]) {
        for change in changes.iter().filter(|_| self.mode == Mode::Real) {
            tracing::info!("on request of {}: {change}", self.name);
        }
    }
}

/// `target` is the path and the query.
pub(crate) fn route(method: &str, target: &str, body: &[u8]) -> Result<(Call, Mode), Refusal> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let unknown = || Code::NotFound.because("there is no such route; each starts with /v1/");
    let segments = path.strip_prefix("/v1/").ok_or_else(unknown)?.split('/');
    let segments = segments.map(decode).collect::<Result<Vec<_>, _>>()?;
    let segments: Vec<_> = segments.iter().map(String::as_str).collect();

    let here = || OPERATIONS.iter().filter(|it| it.has_path(&segments));
    let Some(operation) = here().find(|it| it.method == method) else {
        return Err(match Vec::from_iter(here().map(|it| it.method)).join(" or ") {
            methods if methods.is_empty() => unknown(),
            methods => Code::WrongMethod.because(format!("this route takes {methods}")),
        });
    };
    let mut request =
        Request { query: query.split('&').filter(|it| !it.is_empty()).collect(), body };
    let call = request.call(method, &segments)?.ok_or_else(unknown)?;
    let is_dry_run =
        operation.query.contains(&DRY_RUN) && request.parameter(DRY_RUN)? == Some(true);
    // What is ignored may have been meant to narrow the request.
    if let Some(parameter) = request.query.first() {
        return Err(Code::BadRequest.because(format!("this route takes no parameter {parameter}")));
    }
    if !request.body()?.is_empty() {
        return Err(Code::BadRequest.because("this route takes no body"));
    }
    Ok((call, if is_dry_run { Mode::DryRun } else { Mode::Real }))
}

/// The parts of a request that have not been used yet.
struct Request<'a> {
    query: Vec<&'a str>,
    body: &'a [u8],
}

impl Request<'_> {
    fn call(&mut self, method: &str, segments: &[&str]) -> Result<Option<Call>, Refusal> {
        Ok(Some(match (method, segments) {
            ("GET", ["server"]) => Call::Server,
            ("GET", ["status"]) => Call::Status(self.interval()?),
            ("GET", ["openapi.json"]) => Call::Description,
            ("GET", ["pools"]) => Call::Pools,
            ("GET", ["pools", pool]) => Call::Pool(parse(pool)?),
            ("GET", ["pools", pool, "volumes"]) => Call::Volumes(parse(pool)?),
            ("GET", ["pools", pool, "volumes", name]) => {
                Call::Volume(parse(&format!("{pool}/{name}"))?)
            }
            ("GET", _) => return Ok(item(segments)?.map(Call::Get)),
            (_, ["pools", pool, "volumes", name, rest @ ..]) => {
                let volume = parse(&format!("{pool}/{name}"))?;
                return Ok(self.volume(method, volume, rest)?.map(Call::ChangeVolume));
            }
            ("POST", ["upgrade"]) => {
                let mut body = Members(self.body()?);
                let program = body.take("program")?;
                body.finish().map(|()| Call::Do(Task::Upgrade(program)))?
            }
            ("POST", ["reload"]) => Call::Do(Task::Reload),
            ("POST", ["hosts", host, "disconnect"]) => {
                let (host, subsystem) = (parse(host)?, self.parameter("subsystem")?);
                Call::Disconnect { host, subsystem }
            }
            ("POST", ["subsystems", nqn, "namespaces", id, "accept"]) => {
                Call::Do(Task::Accept { subsystem: parse(nqn)?, nsid: Nsid(parse(id)?) })
            }
            _ => return Ok(self.change(method, segments)?.map(Call::Change)),
        }))
    }

    fn change(&mut self, method: &str, segments: &[&str]) -> Result<Option<Change>, Refusal> {
        Ok(Some(match (method, segments) {
            ("PUT", ["ports", scheme, socket]) => {
                Change::SetPort(port(scheme, socket)?, self.patch()?)
            }
            ("DELETE", ["ports", scheme, socket]) => Change::RemovePort(port(scheme, socket)?),
            ("PUT", ["ports", scheme, socket, "ana"]) => {
                let (body, at) = (self.body()?.into(), Reader::new(Origin::Api).key("ana"));
                let states = Value::read(&body, &at).map_err(|it| Code::Invalid.because(it))?;
                Change::SetAnaStates(port(scheme, socket)?, states)
            }
            ("PUT", ["subsystems", nqn]) => Change::SetSubsystem(parse(nqn)?, self.patch()?),
            ("DELETE", ["subsystems", nqn]) => {
                Change::RemoveSubsystem { nqn: parse(nqn)?, force: self.force()? }
            }
            ("POST", ["subsystems", nqn, "namespaces"]) => {
                Change::SetNamespace { subsystem: parse(nqn)?, nsid: None, patch: self.patch()? }
            }
            ("PUT", ["subsystems", nqn, "namespaces", id]) => {
                let (subsystem, nsid) = (parse(nqn)?, Some(Nsid(parse(id)?)));
                Change::SetNamespace { subsystem, nsid, patch: self.patch()? }
            }
            ("DELETE", ["subsystems", nqn, "namespaces", id]) => {
                let (subsystem, nsid) = (parse(nqn)?, Nsid(parse(id)?));
                Change::RemoveNamespace { subsystem, nsid, force: self.force()? }
            }
            ("PUT" | "DELETE", ["subsystems", nqn, "hosts", host]) => {
                let (subsystem, host) = (parse(nqn)?, parse(host)?);
                Change::SetAccess { subsystem, host, allowed: method == "PUT" }
            }
            ("PUT", ["hosts", host]) => Change::SetHost(parse(host)?, self.patch()?),
            ("DELETE", ["hosts", host]) => Change::RemoveHost(parse(host)?),
            _ => return Ok(None),
        }))
    }

    fn volume(
        &mut self,
        method: &str,
        volume: VolumePath,
        rest: &[&str],
    ) -> Result<Option<VolumeChange>, Refusal> {
        let mut body = Members(self.body()?);
        let change = match (method, rest) {
            ("PUT", []) if volume.name.snapshot().is_some() && body.0.is_empty() => {
                VolumeChange::Snapshot(volume)
            }
            ("PUT", []) => match (body.take("from")?, body.serve()?) {
                (Some(source), serve) => VolumeChange::Clone { source, volume, serve },
                (None, serve) => {
                    let provisioning = match body.take("reserve")? {
                        true => Provisioning::Reserved,
                        false => Provisioning::Thin,
                    };
                    VolumeChange::Create { volume, size: body.size()?, provisioning, serve }
                }
            },
            ("POST", ["resize"]) => {
                VolumeChange::Resize { volume, size: body.size()?, force: self.force()? }
            }
            ("DELETE", []) => VolumeChange::Delete { volume, force: self.force()? },
            _ => return Ok(None),
        };
        body.finish().map(|()| Some(change))
    }

    fn patch<T: Table>(&mut self) -> Result<Patch<T>, Refusal> {
        self.body().map(Patch::new)
    }

    fn body(&mut self) -> Result<Map<String, Json>, Refusal> {
        let body = std::mem::take(&mut self.body);
        if body.trim_ascii().is_empty() {
            return Ok(Map::new());
        }
        // Read as any value first, since an error about its type would quote it.
        match serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)) {
            Ok(Json::Object(settings)) => Ok(settings),
            Ok(_) => Err(Code::BadRequest.because("the body must be a JSON object")),
            Err(cause) => Err(Code::BadRequest.because(format!("the body is not JSON: {cause}"))),
        }
    }

    fn parameter<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>, Refusal> {
        let prefix = format!("{name}=");
        let found = self.query.iter().position(|parameter| parameter.starts_with(&prefix));
        found.map(|index| parse(&decode(&self.query.remove(index)[prefix.len()..])?)).transpose()
    }

    fn force(&mut self) -> Result<bool, Refusal> {
        Ok(self.parameter("force")?.unwrap_or(false))
    }

    fn interval(&mut self) -> Result<Option<Duration>, Refusal> {
        match Duration::try_from_secs_f64(self.parameter("interval")?.unwrap_or(0.0)) {
            Ok(interval) if interval <= MAX_INTERVAL => {
                Ok(Some(interval).filter(|it| !it.is_zero()))
            }
            _ => Err(Code::BadRequest.because("the interval is from 0 to 60 seconds")),
        }
    }
}

/// The members of a body that have not been used yet.
struct Members(Map<String, Json>);

impl Members {
    /// Fails if any is left.
    fn finish(self) -> Result<(), Refusal> {
        let unknown = |name| Err(Code::BadRequest.because(format!("`{name}` cannot be set here")));
        self.0.keys().next().map_or(Ok(()), unknown)
    }

    fn take<T: Value>(&mut self, name: &str) -> Result<T, Refusal> {
        let at = Reader::new(Origin::Api).key(name);
        match self.0.remove(name) {
            Some(json) => T::read(&json, &at).map_err(|cause| Code::BadRequest.because(cause)),
            None => T::absent()
                .ok_or_else(|| Code::BadRequest.because(format!("the body needs `{name}`"))),
        }
    }

    fn size(&mut self) -> Result<u64, Refusal> {
        self.take("size").map(|Size(bytes)| bytes)
    }

    fn serve(&mut self) -> Result<Option<Serve>, Refusal> {
        match (self.take("subsystem")?, self.take::<Vec<Nqn>>("hosts")?) {
            (Some(subsystem), hosts) => Ok(Some(Serve::new(subsystem, hosts))),
            (None, hosts) if hosts.is_empty() => Ok(None),
            (None, _) => Err(Code::BadRequest.because("`hosts` needs a `subsystem`")),
        }
    }
}

fn item(segments: &[&str]) -> Result<Option<Item>, Refusal> {
    Ok(Some(match segments {
        ["ports"] => Item::Ports,
        ["ports", scheme, socket] => Item::Port(port(scheme, socket)?),
        ["ports", scheme, socket, "ana"] => Item::AnaStates(port(scheme, socket)?),
        ["subsystems"] => Item::Subsystems,
        ["subsystems", nqn] => Item::Subsystem(parse(nqn)?),
        ["subsystems", nqn, "namespaces"] => Item::Namespaces(parse(nqn)?),
        ["subsystems", nqn, "namespaces", id] => Item::Namespace(parse(nqn)?, Nsid(parse(id)?)),
        ["subsystems", nqn, "hosts", host] => {
            Item::Access { subsystem: parse(nqn)?, host: parse(host)? }
        }
        ["hosts"] => Item::Hosts,
        ["hosts", host] => Item::Host(parse(host)?),
        _ => return Ok(None),
    }))
}

fn port(scheme: &str, socket: &str) -> Result<Address, Refusal> {
    parse(&format!("{scheme}://{socket}"))
}

fn decode(text: &str) -> Result<String, Refusal> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| Code::BadRequest.because("the URL is not UTF-8"))
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, Refusal> {
    text.trim().parse().map_err(|cause| Code::BadRequest.because(format!("{text:?}: {cause}")))
}
