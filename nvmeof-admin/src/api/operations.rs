//! Every route of the API. The router serves no other, so the description lacks none.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value as Json, json};

use super::answer::Answer;
use super::status::{Pool, Status, Volume};
use super::{About, HostEntry, Outcome};
use crate::schema::shape::{Member, Shape, Shapes};
use crate::schema::{Host, Namespace, Port, Size, Subsystem, Value, VolumePath};
use crate::{AnaState, Nqn};

pub(super) struct Operation {
    pub(super) method: &'static str,
    /// Under `/v1/`, with `{name}` for each segment that varies.
    pub(super) path: &'static str,
    /// What a generated client calls it.
    pub(super) id: &'static str,
    pub(super) summary: &'static str,
    pub(super) query: &'static [&'static str],
    pub(super) body: Option<Shape>,
    pub(super) answer: Shape,
}

pub(super) const DRY_RUN: &str = "dry_run";

const PORT: &str = "ports/{transport}/{socket}";
const ANA: &str = "ports/{transport}/{socket}/ana";
const SUBSYSTEM: &str = "subsystems/{subsystem}";
const NAMESPACES: &str = "subsystems/{subsystem}/namespaces";
const NAMESPACE: &str = "subsystems/{subsystem}/namespaces/{nsid}";
const ACCESS: &str = "subsystems/{subsystem}/hosts/{host}";
const HOST: &str = "hosts/{host}";
const VOLUME: &str = "pools/{pool}/volumes/{volume}";

pub(super) const OPERATIONS: &[Operation] = &[
    get("openapi.json", "getDescription", "This description", |_| json!({ "type": "object" })),
    get("server", "getServer", "Which server it is", About::shape),
    get("status", "getStatus", "What it is doing", Status::shape).query(&["interval"]),
    act("POST", "reload", "reload", "Apply the file again"),
    act("POST", "upgrade", "upgrade", "Hand all over to a new program").query(&[]).body(upgrade),
    get("ports", "listPorts", "The ports", Vec::<Port>::shape),
    get(PORT, "getPort", "One port", Port::shape),
    act("PUT", PORT, "setPort", "Add or change a port").body(port),
    act("DELETE", PORT, "removePort", "Close a port"),
    get(ANA, "getAnaStates", "The ANA states that are set", BTreeMap::<u32, AnaState>::shape),
    act("PUT", ANA, "setAnaStates", "Set the states of some ANA groups")
        .body(BTreeMap::<u32, Option<AnaState>>::shape),
    get("subsystems", "listSubsystems", "The subsystems", Vec::<Subsystem>::shape),
    get(SUBSYSTEM, "getSubsystem", "One subsystem", Subsystem::shape),
    act("PUT", SUBSYSTEM, "setSubsystem", "Add or change a subsystem").body(subsystem),
    act("DELETE", SUBSYSTEM, "removeSubsystem", "Remove a subsystem").forced(),
    get(NAMESPACES, "listNamespaces", "The namespaces of a subsystem", Vec::<Namespace>::shape),
    act("POST", NAMESPACES, "addNamespace", "Add or change the namespace that has a backend")
        .body(namespace),
    get(NAMESPACE, "getNamespace", "One namespace", Namespace::shape),
    act("PUT", NAMESPACE, "setNamespace", "Add or change a namespace").body(namespace),
    act("DELETE", NAMESPACE, "removeNamespace", "Stop serving a disk").forced(),
    act(
        "POST",
        "subsystems/{subsystem}/namespaces/{nsid}/accept",
        "acceptNamespace",
        "Say that this is the disk that its hosts mean",
    ),
    get(ACCESS, "getAccess", "A host that a subsystem names", HostEntry::shape),
    act("PUT", ACCESS, "admitHost", "Admit a host to a subsystem"),
    act("DELETE", ACCESS, "dismissHost", "Shut a host out of a subsystem"),
    get("hosts", "listHosts", "The hosts", Vec::<HostEntry>::shape),
    get(HOST, "getHost", "One host", HostEntry::shape),
    act("PUT", HOST, "setHost", "Set the keys and rate limits of a host").body(host),
    act("DELETE", HOST, "removeHost", "Take away the access and the keys of a host"),
    act("POST", "hosts/{host}/disconnect", "disconnectHost", "Close the controllers of a host")
        .query(&["subsystem", DRY_RUN]),
    get("pools", "listPools", "The pools and their volumes", <Vec<Pool> as Answer>::shape),
    get("pools/{pool}", "getPool", "One pool", Pool::shape),
    get(
        "pools/{pool}/volumes",
        "listVolumes",
        "The volumes of a pool",
        <Vec<Volume> as Answer>::shape,
    ),
    get(VOLUME, "getVolume", "One volume or snapshot", Volume::shape),
    act("PUT", VOLUME, "createVolume", "Make a volume, a clone or a snapshot").body(volume),
    act("DELETE", VOLUME, "deleteVolume", "Delete a volume or a snapshot").forced(),
    act("POST", "pools/{pool}/volumes/{volume}/resize", "resizeVolume", "Resize a volume")
        .forced()
        .body(|all| all.body([Member::required("size", "Its new size.", Size::shape)])),
];

const fn get(
    path: &'static str,
    id: &'static str,
    summary: &'static str,
    answer: Shape,
) -> Operation {
    Operation { method: "GET", path, id, summary, query: &[], body: None, answer }
}

const fn act(
    method: &'static str,
    path: &'static str,
    id: &'static str,
    summary: &'static str,
) -> Operation {
    Operation { method, path, id, summary, query: &[DRY_RUN], body: None, answer: Outcome::shape }
}

impl Operation {
    const fn query(self, query: &'static [&'static str]) -> Self {
        Self { query, ..self }
    }

    const fn forced(self) -> Self {
        self.query(&["force", DRY_RUN])
    }

    const fn body(self, body: Shape) -> Self {
        Self { body: Some(body), ..self }
    }

    pub(super) fn has_path(&self, segments: &[&str]) -> bool {
        self.path.split('/').count() == segments.len()
            && self
                .path
                .split('/')
                .zip(segments)
                .all(|(own, it)| own == *it || own.starts_with('{'))
    }
}

fn allow(help: &'static str) -> Member {
    Member::optional("allow", help, <Vec<Nqn> as Value>::shape)
}

fn upgrade(all: &mut Shapes) -> Json {
    let help = "The absolute path of the new program. By default it is that of the running one.";
    all.body([Member::optional("program", help, <PathBuf as Value>::shape)])
}

fn port(all: &mut Shapes) -> Json {
    let help = "Remove the ports that cannot listen beside this one.";
    let replace = Member::optional("replace", help, <bool as Value>::shape);
    all.patch::<Port>(&["listen"], [allow("Subsystems to add to `subsystems`."), replace])
}

fn subsystem(all: &mut Shapes) -> Json {
    all.patch::<Subsystem>(&["nqn", "namespace", "controller"], [allow("Hosts to add to `hosts`.")])
}

fn namespace(all: &mut Shapes) -> Json {
    all.patch::<Namespace>(&["nsid"], [allow("Hosts to add to `hosts`.")])
}

fn host(all: &mut Shapes) -> Json {
    all.patch::<Host>(&["nqn"], [allow("Subsystems to admit it to.")])
}

fn volume(all: &mut Shapes) -> Json {
    all.body([
        Member::optional("size", "The size of a new volume.", Size::shape),
        Member::optional("reserve", "Take all its space now.", <bool as Value>::shape),
        Member::optional("from", "The snapshot to clone, in place of a size.", VolumePath::shape),
        Member::optional("subsystem", "Where to serve it.", Nqn::shape),
        Member::optional("hosts", "The hosts that alone see it there.", <Vec<Nqn> as Value>::shape),
    ])
}
