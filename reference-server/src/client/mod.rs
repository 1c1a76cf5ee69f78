//! The commands that talk to a running server. Each is one request to its admin API.

mod answers;
mod arguments;
mod settings;
mod tables;
mod which;

use nvmeof_admin::api::{Change, Serve, VolumeChange};
use nvmeof_admin::schema::{Host, Patch, Table};
use nvmeof_admin::{Error, Nsid, Provisioning};

pub(crate) use self::arguments::Command;
use self::arguments::{
    HostVerb, NamespaceVerb, Noun, PortVerb, ServeFlags, SubsystemVerb, VolumeVerb,
};
use crate::core_dumps::forbid_core_dumps;

pub(crate) fn run(command: Command) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        match command {
            Command::Status { interval, watch, common } => common.status(interval, watch).await,
            Command::Reload(common) => {
                let words = ["applied", "applied; the file is as it was"];
                common.act(async |it| it.reload().await, words).await
            }
            Command::Subsystem(noun) => subsystem(noun).await,
            Command::Namespace(noun) => namespace(noun).await,
            Command::Host(noun) => host(noun).await,
            Command::Port(noun) => port(noun).await,
            Command::Volume(noun) => volume(noun).await,
        }
    })
}

async fn subsystem(Noun { verb, common }: Noun<SubsystemVerb>) -> Result<(), Error> {
    match verb {
        SubsystemVerb::List => {
            common.show(async |it| it.subsystems().await, tables::subsystems).await
        }
        SubsystemVerb::Add { nqn, allow_host, allow_any_host, settings } => {
            let mut patch = settings.into_patch()?;
            if allow_any_host {
                patch = patch.allow_any_host(true).unset("hosts");
            } else if !allow_host.is_empty() {
                patch = patch.allow(&allow_host).unset("allow_any_host");
            }
            common.set(Change::SetSubsystem(nqn, patch)).await
        }
        SubsystemVerb::Remove { nqn, force } => {
            common.remove(Change::RemoveSubsystem { nqn, force }).await
        }
    }
}

async fn namespace(Noun { verb, common }: Noun<NamespaceVerb>) -> Result<(), Error> {
    match verb {
        NamespaceVerb::List { subsystem: None } => {
            common.show(async |it| it.subsystems().await, tables::all_namespaces).await
        }
        NamespaceVerb::List { subsystem: Some(nqn) } => {
            common.show(async |it| it.namespaces(&nqn).await, tables::namespaces).await
        }
        NamespaceVerb::Add { subsystem, backend, nsid, settings } => {
            // This makes a path absolute, since the server has another working directory.
            let patch = settings.into_patch()?.parse("backend", &[&backend.to_string()])?;
            common.set(Change::SetNamespace { subsystem, nsid: nsid.map(Nsid), patch }).await
        }
        NamespaceVerb::Remove { subsystem, nsid, force } => {
            common.remove(Change::RemoveNamespace { subsystem, nsid: Nsid(nsid), force }).await
        }
        NamespaceVerb::Accept { subsystem, nsid } => {
            let words = ["accepted", "there was nothing to accept"];
            common.act(async |it| it.accept(&subsystem, Nsid(nsid)).await, words).await
        }
    }
}

async fn host(Noun { verb, common }: Noun<HostVerb>) -> Result<(), Error> {
    match verb {
        HostVerb::List => common.show(async |it| it.hosts().await, tables::hosts).await,
        HostVerb::Add { nqn, subsystem, settings } => {
            forbid_core_dumps()?;
            let patch = settings.into_patch()?;
            if patch.is_empty() && subsystem.is_empty() {
                return Err("say what the host gets: --subsystem NQN, a key, or both".into());
            }
            common.set(Change::SetHost(nqn, patch.allow(&subsystem))).await
        }
        HostVerb::Remove { nqn: host, subsystem: Some(subsystem), .. } => {
            common.remove(Change::SetAccess { subsystem, host, allowed: false }).await
        }
        HostVerb::Remove { nqn, keys: true, allow_without_key, .. } => {
            let names =
                Host::key_settings().chain(["dhchap_hash", "dhchap_group", "dhchap_discovery"]);
            let patch = names.fold(Patch::<Host>::default(), Patch::unset);
            let patch = if allow_without_key { patch.allow_without_key(true) } else { patch };
            common.remove(Change::SetHost(nqn, patch)).await
        }
        HostVerb::Remove { nqn, .. } => common.remove(Change::RemoveHost(nqn)).await,
        HostVerb::Disconnect { nqn, subsystem } => {
            let words = ["disconnected", "not connected"];
            common.act(async |it| it.disconnect(&nqn, subsystem.as_ref()).await, words).await
        }
    }
}

async fn port(Noun { verb, common }: Noun<PortVerb>) -> Result<(), Error> {
    match verb {
        PortVerb::List => common.show(async |it| it.ports().await, tables::ports).await,
        PortVerb::Add { url, all_subsystems, discovery_only, settings } => {
            let mut patch = settings.into_patch()?;
            if all_subsystems || discovery_only {
                patch = patch.subsystems(discovery_only.then(Vec::new));
            }
            common.set(Change::SetPort(url, patch)).await
        }
        PortVerb::Remove { url } => common.remove(Change::RemovePort(url)).await,
        PortVerb::Ana { url, state, group } => {
            let states = group.into_iter().map(|group| (group, Some(state))).collect();
            common.set(Change::SetAnaStates(url, states)).await
        }
    }
}

async fn volume(Noun { verb, common }: Noun<VolumeVerb>) -> Result<(), Error> {
    let served = |flags: ServeFlags| flags.subsystem.map(|nqn| Serve::new(nqn, flags.host));
    let (change, words) = match verb {
        VolumeVerb::List => return common.show(async |it| it.pools().await, tables::volumes).await,
        VolumeVerb::Create { volume, size, reserve, serve } => {
            let provisioning = if reserve { Provisioning::Reserved } else { Provisioning::Thin };
            let (size, serve) = (size.0, served(serve));
            (VolumeChange::Create { volume, size, provisioning, serve }, ["done", "already there"])
        }
        VolumeVerb::Resize { volume, size, force } => {
            (VolumeChange::Resize { volume, size: size.0, force }, ["done", "already so"])
        }
        VolumeVerb::Snapshot { snapshot } if snapshot.name.snapshot().is_none() => {
            return Err(format!("{snapshot} names no snapshot; write {snapshot}@SNAPSHOT").into());
        }
        VolumeVerb::Snapshot { snapshot } => {
            (VolumeChange::Snapshot(snapshot), ["done", "already there, so no new one was taken"])
        }
        VolumeVerb::Clone { source, volume, serve } => (
            VolumeChange::Clone { source, volume, serve: served(serve) },
            ["done", "already there"],
        ),
        VolumeVerb::Delete { volume, force } => (
            VolumeChange::Delete { volume, force },
            ["deleted", "not there, so nothing was deleted"],
        ),
    };
    common.act(async |it| it.change_volume(&change).await, words).await
}
