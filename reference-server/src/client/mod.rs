//! The commands that talk to a running server. Each is one request to its admin API.

mod answers;
mod arguments;
mod host;
mod settings;
mod tables;
mod which;

use std::path::Path;

use nvmeof_admin::api::{Change, Code, Outcome, Serve, VolumeChange};
use nvmeof_admin::schema::{Host, Patch, Table};
use nvmeof_admin::{Client, ClientError, Error, Nsid, Provisioning};

pub(crate) use self::arguments::Command;
use self::arguments::{
    Changing, HostVerb, NamespaceVerb, Noun, PortVerb, ServeFlags, SubsystemVerb, VolumeVerb,
};
use crate::core_dumps::forbid_core_dumps;

pub(crate) fn run(command: Command) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        match command {
            Command::Status { interval, watch, common } => common.status(interval, watch).await,
            Command::Reload(changing) => {
                let idle = if changing.dry_run {
                    "the file is as it was"
                } else {
                    "applied; the file is as it was"
                };
                changing.act(async |it| it.reload().await, idle).await
            }
            Command::Upgrade { program, common } => {
                let program = program.map(std::path::absolute).transpose()?;
                let changing = Changing { dry_run: false, common };
                changing.act(async |it| upgrade(it, program.as_deref()).await, "").await
            }
            Command::Subsystem(noun) => subsystem(noun).await,
            Command::Namespace(noun) => namespace(noun).await,
            Command::Host(noun) => host(noun).await,
            Command::Port(noun) => port(noun).await,
            Command::Volume(noun) => volume(noun).await,
        }
    })
}

async fn upgrade(client: Client, program: Option<&Path>) -> Result<Outcome, ClientError> {
    let mut answer = client.upgrade(program).await;
    if let Err(ClientError::Refused(refusal)) = &mut answer
        && refusal.code == Code::NotFound
    {
        // The package's script knows these words.
        refusal.message = "the running server cannot hand over, so restart it".into();
    }
    answer
}

async fn subsystem(Noun { verb, changing }: Noun<SubsystemVerb>) -> Result<(), Error> {
    match verb {
        SubsystemVerb::List => {
            changing.common.show(async |it| it.subsystems().await, tables::subsystems).await
        }
        SubsystemVerb::Add { nqn, allow_host, only, allow_any_host, settings } => {
            let mut patch = settings.into_patch()?;
            if allow_any_host {
                patch = patch.allow_any_host(true).unset("hosts");
            } else if !allow_host.is_empty() {
                patch = patch.allow(&allow_host).unset("allow_any_host");
                patch = if only { patch.hosts(allow_host) } else { patch };
            }
            changing.set(Change::SetSubsystem(nqn, patch)).await
        }
        SubsystemVerb::Remove { nqn, force, if_exists } => {
            changing.remove(Change::RemoveSubsystem { nqn, force }, if_exists).await
        }
    }
}

async fn namespace(Noun { verb, changing }: Noun<NamespaceVerb>) -> Result<(), Error> {
    match verb {
        NamespaceVerb::List { subsystem: None } => {
            changing.common.show(async |it| it.subsystems().await, tables::all_namespaces).await
        }
        NamespaceVerb::List { subsystem: Some(nqn) } => {
            changing.common.show(async |it| it.namespaces(&nqn).await, tables::namespaces).await
        }
        NamespaceVerb::Add { subsystem, backend, nsid, host, only, all_hosts, settings } => {
            // This makes a path absolute, since the server has another working directory.
            let mut patch = settings.into_patch()?.parse("backend", &[&backend.to_string()])?;
            if !host.is_empty() {
                patch = patch.allow(&host);
            }
            if only || all_hosts {
                patch = patch.hosts(only.then_some(host));
            }
            changing.set(Change::SetNamespace { subsystem, nsid: nsid.map(Nsid), patch }).await
        }
        NamespaceVerb::Remove { subsystem, nsid, force, if_exists } => {
            changing
                .remove(Change::RemoveNamespace { subsystem, nsid: Nsid(nsid), force }, if_exists)
                .await
        }
        NamespaceVerb::Accept { subsystem, nsid } => {
            let idle = "there was nothing to accept";
            changing.act(async |it| it.accept(&subsystem, Nsid(nsid)).await, idle).await
        }
    }
}

async fn host(Noun { verb, changing }: Noun<HostVerb>) -> Result<(), Error> {
    match verb {
        HostVerb::List => changing.common.show(async |it| it.hosts().await, tables::hosts).await,
        HostVerb::Add { nqn, subsystem, settings } => {
            forbid_core_dumps()?;
            let patch = settings.into_patch()?;
            if patch.is_empty() && subsystem.is_empty() {
                return Err("say what the host gets: --subsystem NQN, a key, or both".into());
            }
            changing.set(Change::SetHost(nqn, patch.allow(&subsystem))).await
        }
        HostVerb::Remove { nqn: host, subsystem: Some(subsystem), if_exists, .. } => {
            changing.remove(Change::SetAccess { subsystem, host, allowed: false }, if_exists).await
        }
        HostVerb::Remove { nqn, keys: true, allow_without_key, if_exists, .. } => {
            let names =
                Host::key_settings().chain(["dhchap_hash", "dhchap_group", "dhchap_discovery"]);
            let patch = names.fold(Patch::<Host>::default(), Patch::unset);
            let patch = if allow_without_key { patch.allow_without_key(true) } else { patch };
            changing.remove(Change::SetHost(nqn, patch), if_exists).await
        }
        HostVerb::Remove { nqn, if_exists, .. } => {
            changing.remove(Change::RemoveHost(nqn), if_exists).await
        }
        HostVerb::Config(arguments) => host::config(arguments, &changing.common).await,
        HostVerb::Rotate(arguments) => host::rotate(arguments, &changing).await,
        HostVerb::Disconnect { nqn, subsystem, if_exists } => {
            let ask = async |it: Client| it.disconnect(&nqn, subsystem.as_ref()).await;
            changing.act_on_name(ask, "not connected", if_exists).await
        }
    }
}

async fn port(Noun { verb, changing }: Noun<PortVerb>) -> Result<(), Error> {
    match verb {
        PortVerb::List => changing.common.show(async |it| it.ports().await, tables::ports).await,
        PortVerb::Add { url, all_subsystems, discovery_only, add_subsystem, replace, settings } => {
            let mut patch = settings.into_patch()?;
            if all_subsystems || discovery_only {
                patch = patch.subsystems(discovery_only.then(Vec::new));
            }
            if !add_subsystem.is_empty() {
                patch = patch.allow(&add_subsystem);
            }
            changing.set(Change::SetPort(url, if replace { patch.replace() } else { patch })).await
        }
        PortVerb::Remove { url, if_exists } => {
            changing.remove(Change::RemovePort(url), if_exists).await
        }
        PortVerb::Ana { url, state, group } => {
            let states = group.into_iter().map(|group| (group, Some(state))).collect();
            changing.set(Change::SetAnaStates(url, states)).await
        }
    }
}

async fn volume(Noun { verb, changing }: Noun<VolumeVerb>) -> Result<(), Error> {
    let served = |flags: ServeFlags| flags.subsystem.map(|nqn| Serve::new(nqn, flags.host));
    let if_exists = matches!(verb, VolumeVerb::Delete { if_exists: true, .. });
    let (change, idle) = match verb {
        VolumeVerb::List => {
            return changing.common.show(async |it| it.pools().await, tables::volumes).await;
        }
        VolumeVerb::Create { volume, size, reserve, serve } => {
            let provisioning = if reserve { Provisioning::Reserved } else { Provisioning::Thin };
            let (size, serve) = (size.0, served(serve));
            (VolumeChange::Create { volume, size, provisioning, serve }, "already there")
        }
        VolumeVerb::Resize { volume, size, force } => {
            (VolumeChange::Resize { volume, size: size.0, force }, "already so")
        }
        VolumeVerb::Snapshot { snapshot } if snapshot.name.snapshot().is_none() => {
            return Err(format!("{snapshot} names no snapshot; write {snapshot}@SNAPSHOT").into());
        }
        VolumeVerb::Snapshot { snapshot } => {
            (VolumeChange::Snapshot(snapshot), "already there, so no new one was taken")
        }
        VolumeVerb::Clone { source, volume, serve } => {
            (VolumeChange::Clone { source, volume, serve: served(serve) }, "already there")
        }
        VolumeVerb::Delete { volume, force, .. } => {
            (VolumeChange::Delete { volume, force }, "not there, so nothing was deleted")
        }
    };
    changing.act_on_name(async |it| it.change_volume(&change).await, idle, if_exists).await
}
