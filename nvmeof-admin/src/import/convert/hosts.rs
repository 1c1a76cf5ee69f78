//! Hosts' keys.

use nvmeof_target::Nqn;

use super::node::Node;
use super::report::{Report, plain};
use super::subsystems::Subsystems;
use super::text::Table;
use crate::Error;

/// A table for each host that has a key. The others need none.
pub(super) fn convert(
    root: &mut Node,
    subsystems: &Subsystems,
    report: &mut Report,
) -> Result<String, Error> {
    let name = |nqn: &Nqn| format!("host {}", plain(nqn.as_str()));
    let open = subsystems.carried.iter().find(|(_, subsystem)| subsystem.is_open);
    let mut text = String::new();
    for (nqn, mut host) in root.children_by("hosts", ("nqn", "an NQN"), name)? {
        let [key, controller_key, hash, group] =
            ["dhchap_key", "dhchap_ctrl_key", "dhchap_hash", "dhchap_dhgroup"]
                .map(|name| host.text(name).filter(|value| value != "none"));
        if let Some(key) = key {
            let mut table = Table::new("[[host]]");
            table.set("nqn", nqn.as_str());
            table.set("dhchap_key", key);
            table.set_if_some("dhchap_ctrl_key", controller_key);
            let hash = hash.as_ref().map(|it| it.trim_start_matches("hmac(").trim_end_matches(')'));
            table.set_if_some("dhchap_hash", hash);
            table.set_if_some("dhchap_group", group);
            // The kernel's target asks for no key there, and nvme-cli 2 offers none.
            table.set("dhchap_discovery", false);
            text += &table.into_text();
            if let Some((open, _)) = open {
                let open = plain(open.as_str());
                let change = format!(
                    "it will need its key for subsystems that allow any host, like {open}; the \
                     kernel's target never asked for it there"
                );
                report.warn(&host.place, change);
            }
        } else if controller_key.is_some() {
            let reason = "dhchap_ctrl_key is not carried: without dhchap_key it does nothing";
            report.note(&host.place, reason);
        }
        host.finish(&[], report);
    }
    Ok(text)
}
