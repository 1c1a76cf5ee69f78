//! Turning the settings of discovery into what the libraries take. Nothing is started here.

use std::path::Path;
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

use super::settings::{
    CentralSettings, LinkSettings, ReferralSettings, TargetSettings, Url, ZoneSettings,
};
use crate::settings::{Fault, Parsed, Place, Settings};
use crate::{Error, keys};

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
    pub(super) fn new(settings: &Settings, running: Option<&Arc<Central>>) -> Result<Self, Error> {
        let (own, place) = (&settings.discovery, Place::of("discovery"));
        let register = routes(&own.register, &settings.directory, &place.key("register"))?;
        if let Some(index) = own.register.iter().position(|it| it.0.subsystems.is_some()) {
            let cause = "a server registers all its subsystems; limit them in [[central.target]]";
            return Err(place.key("register").item(index).key("subsystems").fault(cause).into());
        }
        let pulled = settings.central.as_ref().map_or(&[][..], |central| &central.pull);
        let pull = routes(pulled, &settings.directory, &Place::of("central").key("pull"))?;
        let nqn = own.nqn.as_ref().map(|nqn| nqn.0.clone());
        if nqn.as_ref().is_some_and(Nqn::is_discovery) && !(register.is_empty() && pull.is_empty())
        {
            let cause = "a server that registers or pulls needs a discovery NQN of its own";
            return Err(place.key("nqn").fault(cause).into());
        }
        if let Some(index) = own.mdns.iter().position(|name| !is_interface_name(name)) {
            let cause = format!("{:?} is not the name of a network interface", own.mdns[index]);
            return Err(place.key("mdns").item(index).fault(cause).into());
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
    let targets = settings.central.iter().flat_map(|central| &central.target).enumerate();
    let by_name = targets.filter(|(_, target)| target.from.is_none() || target.authenticated);
    let doubt = |(index, target): (usize, &TargetSettings)| {
        let Parsed(names) = target.nqn.as_ref()?;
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
    convert: impl Fn(&S, Place) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    list.iter().enumerate().map(|(index, item)| convert(item, place.item(index))).collect()
}

fn values<T: Clone>(list: &[Parsed<T>]) -> Vec<T> {
    list.iter().map(|item| item.0.clone()).collect()
}

fn referral(settings: &ReferralSettings, place: Place) -> Result<Referral, Error> {
    let Parsed(Url(url)) = &settings.address;
    let has_name = |_| place.key("address").fault(format!("{url}: a referral needs an IP address"));
    let mut referral = Referral::new(url.parse().map_err(has_name)?);
    referral.nqn = settings.nqn.as_ref().map(|nqn| nqn.0.clone());
    referral.ports = settings.ports.as_deref().map(values);
    referral.tls = settings.tls.0.0;
    Ok(referral)
}

fn routes(links: &[LinkSettings], directory: &Path, place: &Place) -> Result<Vec<Route>, Error> {
    let routes = each(links, place, |link, place| route(link, directory, &place))?;
    match (1..routes.len()).find(|&at| routes[..at].iter().any(|it| it.url == routes[at].url)) {
        Some(at) => Err(place.item(at).fault(format!("{} is listed twice", routes[at].url)).into()),
        None => Ok(routes),
    }
}

fn route(
    LinkSettings(link): &LinkSettings,
    directory: &Path,
    place: &Place,
) -> Result<Route, Error> {
    macro_rules! key {
        ($inline:ident, $file:ident) => {
            keys::read(
                link.$inline.as_ref(),
                link.$file.as_deref(),
                directory,
                place,
                stringify!($inline),
            )?
        };
    }
    let route = Route {
        url: link.address.0.0.clone(),
        nqn: link.nqn.as_ref().map_or_else(Nqn::discovery, |nqn| nqn.0.clone()),
        subsystems: link.subsystems.as_deref().map_or_else(|| vec![Pattern::any()], values),
        dhchap_key: key!(dhchap_key, dhchap_key_file),
        dhchap_ctrl_key: key!(dhchap_ctrl_key, dhchap_ctrl_key_file),
        tls_key: key!(tls_key, tls_key_file),
    };
    if route.dhchap_ctrl_key.is_some() && route.dhchap_key.is_none() {
        Err(place.key("dhchap_ctrl_key").fault("`dhchap_ctrl_key` needs a `dhchap_key`").into())
    } else if route.tls_key.is_some() && !is_tcp(&route.url) {
        Err(place.key("tls_key").fault(format!("{}: only TCP has TLS", route.url)).into())
    } else {
        Ok(route)
    }
}

fn policy(settings: &CentralSettings) -> Result<Policy, Error> {
    let (place, mut policy) = (Place::of("central"), Policy::default());
    policy.targets = each(&settings.target, &place.key("target"), permit)?;
    policy.zones = each(&settings.zone, &place.key("zone"), zone)?;
    policy.hosts_from = values(&settings.hosts_from);
    let seconds = |count: u32| Duration::from_secs(count.into());
    policy.expiry = settings.expiry_seconds.map_or(policy.expiry, seconds);
    let limits = &mut policy.limits;
    limits.entries = settings.max_entries.unwrap_or(limits.entries);
    limits.entries_per_target =
        settings.max_entries_per_target.unwrap_or(limits.entries_per_target);
    limits.host_entries = settings.max_host_entries.unwrap_or(limits.host_entries);
    Ok(policy)
}

fn permit(settings: &TargetSettings, place: Place) -> Result<Permit, Error> {
    if settings.nqn.is_none() && settings.from.is_none() {
        return Err(place
            .fault("a target needs its `nqn`, the addresses it is `from`, or both")
            .into());
    }
    let mut permit =
        Permit::new(settings.nqn.as_ref().map_or_else(Pattern::any, |it| it.0.clone()));
    permit.from = settings.from.as_deref().map(values);
    permit.authenticated = settings.authenticated;
    permit.subsystems = settings.subsystems.as_deref().map_or(permit.subsystems, values);
    Ok(permit)
}

fn zone(settings: &ZoneSettings, place: Place) -> Result<Zone, Error> {
    let hosts = match (settings.allow_any_host, &settings.hosts[..]) {
        (true, []) => vec![Pattern::any()],
        (true, _) => {
            let zone = settings.name.as_ref().map_or("a zone".into(), |it| format!("zone {it:?}"));
            let cause = format!("{zone} has both `hosts` and `allow_any_host`");
            return Err(place.key("allow_any_host").fault(cause).into());
        }
        (false, hosts) => values(hosts),
    };
    Ok(Zone::new(hosts, values(&settings.subsystems)))
}
