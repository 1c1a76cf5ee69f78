//! The forms of the discovery logs. Their contents are in `nvmeof-discovery`.

use super::LogSupport;

flags! {
    /// Forms of the discovery log. The same bits ask for a form (LSP of Get Log Page), offer it
    /// (Supported Log Pages) and say that a page has it (DLPF).
    ///
    /// Base 2.2, figure 294, "Discovery Log Specific Parameter Field".
    pub struct DiscoveryForm: u8 {
        /// Entries may be extended ones, with attributes (EXTDLPE).
        const EXTENDED = 1 << 0;
        /// Only entries of the port that the command came through (PLEO).
        const PORT_LOCAL = 1 << 1;
        /// Entries for all subsystems, whether or not they admit the host (ALLSUBE).
        const ALL_SUBSYSTEMS = 1 << 2;
    }
}

flags! {
    /// Forms of the host discovery log. The same bits ask for a form (LSP of Get Log Page), offer
    /// it (Supported Log Pages) and say that a page has it (HDLPF).
    ///
    /// Base 2.2, figure 299, "Host Discovery Log Specific Parameter Field".
    pub struct HostDiscoveryForm: u8 {
        /// Entries for all hosts, whoever asks (ALLHOSTE).
        const ALL_HOSTS = 1 << 0;
    }
}

macro_rules! offered_in_log_support {
    ($($form:ident),*) => {$(
        impl $form {
            /// The forms that the log's entry in Supported Log Pages offers.
            pub const fn offered_by(support: LogSupport) -> Self {
                Self::from_bits_truncate(support.specific() as u8)
            }

            /// The log's entry in Supported Log Pages, for a controller that offers these forms.
            pub const fn support(self) -> LogSupport {
                LogSupport::SUPPORTED.with_specific(self.bits() as u16)
            }
        }
    )*};
}

offered_in_log_support!(DiscoveryForm, HostDiscoveryForm);
