//! What hosts were told, and what a disk may therefore hold.

/// A command's time in flight, on a clock that ticks with every event.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) sent: u64,
    /// When it completed, or when the target had learnt that its controller was dead.
    pub(super) ended: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Write {
    pub(super) span: Span,
    pub(super) value: u64,
    /// If not, it may or may not have happened.
    pub(super) is_acknowledged: bool,
    pub(super) fua: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Indexed by block.
    pub(super) writes: Vec<Vec<Write>>,
    /// The block, and the value that was seen there.
    pub(super) reads: Vec<(Span, usize, u64)>,
    /// Those that succeeded.
    pub(super) flushes: Vec<Span>,
}

impl Ledger {
    pub(super) fn new(values: &[u64]) -> Self {
        let span = Span { sent: 0, ended: 0 };
        let first = |&value| vec![Write { span, value, is_acknowledged: true, fua: true }];
        Self { writes: values.iter().map(first).collect(), ..Self::default() }
    }

    /// Whether a write of `value` was sent before `until`, and not surely overwritten by one that
    /// `counts`.
    fn may_hold(
        &self,
        lba: usize,
        value: u64,
        until: u64,
        counts: impl Fn(&Write) -> bool,
    ) -> bool {
        let writes = &self.writes[lba];
        let counted = writes.iter().filter(|it| it.is_acknowledged && counts(it));
        let latest = counted.map(|it| it.span.sent).max().unwrap_or(0);
        writes.iter().any(|it| it.value == value && it.span.sent < until && it.span.ended >= latest)
    }

    pub(super) fn check_reads(&self) {
        for &(read, lba, value) in &self.reads {
            let is_allowed = self.may_hold(lba, value, read.ended, |it| it.span.ended < read.sent);
            assert!(is_allowed, "block {lba} read as {value} at {read:?}: {:?}", self.writes[lba]);
        }
    }

    pub(super) fn check_after_power_cut(&self, values: &[u64]) {
        let last_flush = self.flushes.iter().map(|flush| flush.sent).max().unwrap_or(0);
        for (lba, &value) in values.iter().enumerate() {
            let is_durable = |write: &Write| write.fua || write.span.ended < last_flush;
            let is_allowed = self.may_hold(lba, value, u64::MAX, is_durable);
            assert!(
                is_allowed,
                "block {lba} lost a durable write: {value}, {:?}",
                self.writes[lba]
            );
        }
    }
}
