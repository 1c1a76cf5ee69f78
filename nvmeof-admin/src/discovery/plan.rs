//! Turning the settings of discovery into what the libraries take. Nothing is started here.

use std::sync::Arc;
use std::time::Duration;

use nvmeof_cdc::{Central, Link, Pattern, Permit, Policy, Zone};
use nvmeof_fabrics::auth::DhchapKey;
use nvmeof_fabrics::psk::ConfiguredKey;
use nvmeof_host::ConnectOptions;
use nvmeof_rdma::Rdma;
use nvmeof_target::discovery::{DiscoveryConfig, Referral};
use nvmeof_target::{Config, Nqn};
use nvmeof_tcp::Tcp;
use nvmeof_transport::host::Connector;

use crate::keys;
use crate::schema::{self, Fault, Place, Settings, Url};

/// How soon a central controller finds that a target has died without closing its connection.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// What discovery is to become.
pub(crate) struct Plan {
    config: DiscoveryConfig,
    pub(super) central: Option<(Arc<Central>, Policy)>,
    pub(super) register: Vec<Route>,
    pub(super) pull: Vec<Route>,
    pub(super) mdns: Vec<String>,
}

/// All that a link depends on, but this server's name.
#[derive(PartialEq)]
pub(super) struct Route {
    pub(super) url: String,
    nqn: Nqn,
    pub(super) subsystems: Vec<Pattern>,
    dhchap_key: Option<DhchapKey>,
    dhchap_ctrl_key: Option<DhchapKey>,
    tls_key: Option<ConfiguredKey>,
}

impl Plan {
    /// A central controller that is `running` is kept, with its registrations.
    pub(super) fn new(settings: &Settings, running: Option<&Arc<Central>>) -> Result<Self, Fault> {
        let (own, place) = (&settings.discovery, Place::of("discovery"));
        let register = routes(&own.register, &place.key("register"))?;
        if let Some(index) = own.register.iter().position(|it| it.subsystems.is_some()) {
            let cause = "a server registers all its subsystems; limit them in [[central.target]]";
            return Err(place.key("register").item(index).key("subsystems").fault(cause));
        }
        let pulled = settings.central.as_ref().map_or(&[][..], |central| &central.pull);
        let pull = routes(pulled, &Place::of("central").key("pull"))?;
        let nqn = own.nqn.clone();
        if nqn.as_ref().is_some_and(Nqn::is_discovery) && !(register.is_empty() && pull.is_empty())
        {
            let cause = "a server that registers or pulls needs a discovery NQN of its own";
            return Err(place.key("nqn").fault(cause));
        }
        if let Some(index) = own.mdns.iter().position(|name| !is_interface_name(name)) {
            let cause = format!("{:?} is not the name of a network interface", own.mdns[index]);
            return Err(place.key("mdns").item(index).fault(cause));
        }

        let central = settings.central.as_ref().map(policy).transpose()?.map(|policy| {
            (running.cloned().unwrap_or_else(|| Central::new(policy.clone())), policy)
        });
        let mut config = DiscoveryConfig::default();
        config.nqn = nqn;
        config.referrals = each(&settings.referrals, &Place::of("referral"), referral)?;
        config.directory = central.as_ref().map(|(central, _)| Arc::clone(central) as _);
        Ok(Self { config, central, register, pull, mdns: own.mdns.clone() })
    }

    /// The part that the target serves.
    pub(crate) fn config(&self) -> DiscoveryConfig {
        self.config.clone()
    }
}

impl Route {
    /// `own` is the name that this server gives in Connect.
    pub(super) fn link(&self, own: &Nqn) -> Link {
        let connector: Arc<dyn Connector> =
            if is_tcp(&self.url) { Arc::new(Tcp::default()) } else { Arc::new(Rdma::default()) };
        let mut options = ConnectOptions::new(own.clone());
        options.keep_alive = KEEP_ALIVE;
        options.dhchap_key.clone_from(&self.dhchap_key);
        options.dhchap_ctrl_key.clone_from(&self.dhchap_ctrl_key);
        options.tls_key.clone_from(&self.tls_key);
        let mut link = Link::new(connector, &self.url, options);
        link.nqn = self.nqn.clone();
        link
    }
}

/// The targets that are permitted by name, and have no key with which to prove it.
pub(crate) fn doubts(settings: &Settings, config: &Config) -> Vec<Fault> {
    let targets = settings.central.iter().flat_map(|central| &central.targets).enumerate();
    let by_name = targets.filter(|(_, target)| target.from.is_none() || target.authenticated);
    let doubt = |(index, target): (usize, &schema::Permit)| {
        let names = target.nqn.as_ref()?;
        let has_key = config.hosts.iter().any(|host| host.has_key() && names.matches(&host.nqn));
        let cause = format!(
            "{names} cannot register on its name alone; give it a key in a [[host]], or say only \
             where it is `from`"
        );
        (!has_key).then(|| Place::of("central").key("target").item(index).fault(cause))
    };
    by_name.filter_map(doubt).collect()
}

fn is_tcp(url: &str) -> bool {
    url.starts_with("tcp:")
}

fn is_interface_name(name: &str) -> bool {
    (1..16).contains(&name.len()) && !name.contains(|c: char| c.is_whitespace() || c == '/')
}

fn each<S, T>(
    list: &[S],
    place: &Place,
    convert: impl Fn(&S, Place) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    list.iter().enumerate().map(|(index, item)| convert(item, place.item(index))).collect()
}

fn referral(settings: &schema::Referral, place: Place) -> Result<Referral, Fault> {
    let Url(url) = &settings.address;
    let has_name = |_| place.key("address").fault(format!("{url}: a referral needs an IP address"));
    let mut referral = Referral::new(url.parse().map_err(has_name)?);
    referral.nqn = settings.nqn.clone();
    referral.ports = settings.ports.clone();
    referral.tls = settings.tls;
    Ok(referral)
}

fn routes(links: &[schema::Link], place: &Place) -> Result<Vec<Route>, Fault> {
    let routes = each(links, place, |link, place| route(link, &place))?;
    match (1..routes.len()).find(|&at| routes[..at].iter().any(|it| it.url == routes[at].url)) {
        Some(at) => Err(place.item(at).fault(format!("{} is listed twice", routes[at].url))),
        None => Ok(routes),
    }
}

fn route(link: &schema::Link, place: &Place) -> Result<Route, Fault> {
    macro_rules! key {
        ($inline:ident, $file:ident) => {
            keys::read((stringify!($inline), link.$inline.as_ref(), link.$file.as_deref()), place)?
        };
    }
    let route = Route {
        url: link.address.0.clone(),
        nqn: link.nqn.clone().unwrap_or_else(Nqn::discovery),
        subsystems: link.subsystems.clone().unwrap_or_else(|| vec![Pattern::any()]),
        dhchap_key: key!(dhchap_key, dhchap_key_file),
        dhchap_ctrl_key: key!(dhchap_ctrl_key, dhchap_ctrl_key_file),
        tls_key: key!(tls_key, tls_key_file),
    };
    if route.dhchap_ctrl_key.is_some() && route.dhchap_key.is_none() {
        Err(place.key("dhchap_ctrl_key").fault("`dhchap_ctrl_key` needs a `dhchap_key`"))
    } else if route.tls_key.is_some() && !is_tcp(&route.url) {
        Err(place.key("tls_key").fault(format!("{}: only TCP has TLS", route.url)))
    } else {
        Ok(route)
    }
}

fn policy(settings: &schema::Central) -> Result<Policy, Fault> {
    let (place, mut policy) = (Place::of("central"), Policy::default());
    policy.targets = each(&settings.targets, &place.key("target"), permit)?;
    policy.zones = each(&settings.zones, &place.key("zone"), zone)?;
    policy.hosts_from = settings.hosts_from.clone();
    let seconds = |count: u32| Duration::from_secs(count.into());
    policy.expiry = settings.expiry_seconds.map_or(policy.expiry, seconds);
    let limits = &mut policy.limits;
    limits.entries = settings.max_entries.unwrap_or(limits.entries);
    limits.entries_per_target =
        settings.max_entries_per_target.unwrap_or(limits.entries_per_target);
    limits.host_entries = settings.max_host_entries.unwrap_or(limits.host_entries);
    Ok(policy)
}

fn permit(settings: &schema::Permit, place: Place) -> Result<Permit, Fault> {
    if settings.nqn.is_none() && settings.from.is_none() {
        return Err(place.fault("a target needs its `nqn`, the addresses it is `from`, or both"));
    }
    let mut permit = Permit::new(settings.nqn.clone().unwrap_or_else(Pattern::any));
    permit.from = settings.from.clone();
    permit.authenticated = settings.authenticated;
    permit.subsystems = settings.subsystems.clone().unwrap_or(permit.subsystems);
    Ok(permit)
}

fn zone(settings: &schema::Zone, place: Place) -> Result<Zone, Fault> {
    let hosts = match (settings.allow_any_host, &settings.hosts[..]) {
        (true, []) => vec![Pattern::any()],
        (true, _) => {
            let zone = settings.name.as_ref().map_or("a zone".into(), |it| format!("zone {it:?}"));
            let cause = format!("{zone} has both `hosts` and `allow_any_host`");
            return Err(place.key("allow_any_host").fault(cause));
        }
        (false, hosts) => hosts.to_vec(),
    };
    let missing = || place.fault("[[central.zone]] needs `subsystems`");
    Ok(Zone::new(hosts, settings.subsystems.clone().ok_or_else(missing)?))
}
