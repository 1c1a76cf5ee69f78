//! Pins what discovery adds to the base commands and logs.

use nvme_proto::CommandError;
use nvme_proto::admin::{AdminCommand, DiscoveryTask};
use nvme_proto::log::{DiscoveryForm, HostDiscoveryForm, LogSupport};

#[test]
fn discovery_information_management() {
    let tasks = [DiscoveryTask::Register, DiscoveryTask::Deregister, DiscoveryTask::Update];
    for (code, command) in (0..).zip(tasks.map(AdminCommand::DiscoveryInformation)) {
        let mut entry = command.emit();
        assert_eq!((entry.opcode().0, entry.cdw10(), command.data_length()), (0x21, code, None));
        entry.set_cdw10(code | 0x10);
        assert_eq!(AdminCommand::parse(&entry), Ok(command));
        entry.set_cdw10(code + 3);
        assert_eq!(AdminCommand::parse(&entry), Err(CommandError::invalid_field(40)));
    }
}

#[test]
fn forms_sit_in_the_high_half_of_a_supported_log() {
    assert_eq!(DiscoveryForm::EXTENDED.support().bits(), 0x1_0001);
    assert_eq!(DiscoveryForm::PORT_LOCAL.support().bits(), 0x2_0001);
    assert_eq!(HostDiscoveryForm::ALL_HOSTS.support().bits(), 0x1_0001);
    let support = LogSupport::from_bits_retain(0x0c_0003);
    assert_eq!(DiscoveryForm::offered_by(support), DiscoveryForm::ALL_SUBSYSTEMS);
}
