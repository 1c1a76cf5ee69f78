//! `nvmeof discover`.

mod announced;
mod records;
mod report;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use nvmeof_discovery::{DiscoveryForm, HostDiscoveryForm};
use nvmeof_fabrics::Nqn;
use nvmeof_host::Error;
use nvmeof_host::discovery::{Service, SurveyOptions, walk};
use nvmeof_transport::Address;
use nvmeof_transport::host::Connector;

use self::announced::Announced;
use self::report::Discovery;
use crate::remote::{RemoteArgs, explain};
use crate::units::parse_time;
use crate::{Result, output};

/// Stands in for the URL, which the other commands require, when mDNS supplies the addresses.
/// Nothing connects to it.
const NO_URL: &str = "tcp://0.0.0.0:0";

#[derive(Debug, Args)]
#[command(mut_arg("address", |url| {
    url.required(false).required_unless_present("mdns").default_value_if("mdns", "true", NO_URL)
}))]
pub(crate) struct Arguments {
    #[command(flatten)]
    remote: RemoteArgs,
    /// Instead of a URL, ask the controllers that announce themselves (on --host-iface, if given)
    #[arg(long, conflicts_with_all = ["address", "nqn"])]
    mdns: bool,
    /// How long to listen for announcements [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[arg(conflicts_with_all = ["address", "watch"])]
    wait: Option<Duration>,
    /// The discovery subsystem [default: the well-known name]
    #[arg(long)]
    nqn: Option<Nqn>,
    /// Stay connected, and print each change
    #[arg(long)]
    watch: bool,
    /// List referrals without following them
    #[arg(long)]
    no_follow: bool,
    /// List the hosts that have registered, too
    #[arg(long)]
    hosts: bool,
    /// Ask only for the entries of the port that is connected to
    #[arg(long)]
    port_local: bool,
    /// Ask for all subsystems and hosts, not only those meant for this host
    #[arg(long)]
    all: bool,
}

pub(crate) async fn run(args: &Arguments, json: bool) -> Result<()> {
    const WAIT: Duration = Duration::from_secs(2);
    let options = args.remote.options()?;
    let mut announced = args.mdns.then(|| Announced::start(&args.remote.host_iface)).transpose()?;
    if announced.is_none() {
        // Flags that do not suit the URL will not come right by waiting.
        args.remote.connector()?;
    }
    if args.watch {
        return watch::run(args, &options, announced, json).await;
    }
    if let Some(announced) = &mut announced {
        announced.listen(args.wait.unwrap_or(WAIT)).await?;
    }
    let starts = args.starts(announced.as_ref());
    let findings = walk(starts, args.connectors(), &options, args.survey_options()).await;
    if let Some(first) = findings.visits.first().filter(|first| !args.mdns && first.log.is_none())
        && let Some(error) = &first.error
    {
        let address = first.service.address;
        return Err(format!("cannot discover at {address}: {}", explain(error, &options)));
    }
    let discovery = Discovery::new(&findings, announced.as_ref(), args.form(), &options);
    output::print(&discovery, json)
}

impl Arguments {
    fn starts(&self, announced: Option<&Announced>) -> Vec<Service> {
        let nqn = self.nqn.clone().unwrap_or_else(Nqn::discovery);
        announced.map_or(vec![Service::new(self.remote.address, nqn)], Announced::controllers)
    }

    fn connectors(
        &self,
    ) -> impl Fn(Address) -> std::result::Result<Arc<dyn Connector>, Error> + use<> {
        let remote = self.remote.clone();
        move |address| remote.at(address).connector().map_err(Error::Unsupported)
    }

    /// The forms that the user asked for.
    fn form(&self) -> DiscoveryForm {
        let mut form = DiscoveryForm::empty();
        form.set(DiscoveryForm::PORT_LOCAL, self.port_local);
        form.set(DiscoveryForm::ALL_SUBSYSTEMS, self.all);
        form
    }

    fn survey_options(&self) -> SurveyOptions {
        let mut hosts = HostDiscoveryForm::empty();
        hosts.set(HostDiscoveryForm::ALL_HOSTS, self.all);
        let mut options = SurveyOptions::default();
        options.follow_referrals = !self.no_follow;
        // Only extended entries have labels.
        options.form = self.form() | DiscoveryForm::EXTENDED;
        options.hosts = self.hosts.then_some(hosts);
        options
    }
}
