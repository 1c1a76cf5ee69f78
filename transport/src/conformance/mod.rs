//! One suite of tests for any fabric, which checks both halves against each other.
//!
//! ```
//! use nvmeof_transport::{conformance, memory::MemoryFabric};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
//! let fabric = MemoryFabric::new();
//! conformance::run(&fabric, &fabric, "loop://127.0.0.1:0".parse().unwrap()).await;
//! # });
//! ```

mod lifetime;
mod pair;
mod rig;
mod transfer;

use std::time::Duration;

use tokio::task::LocalSet;

use self::rig::Rig;
use crate::Address;
use crate::host::Connector;
use crate::target::Fabric;

/// Long enough for an emulated machine.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Listens on `address`, whose port may be 0, connects to it, and runs every case on this thread.
/// The runtime needs its timers enabled. Each case is named on standard error as it starts.
///
/// # Panics
///
/// If the fabric breaks the contract of the traits, or a case takes more than two minutes.
pub async fn run(fabric: &dyn Fabric, connector: &dyn Connector, address: Address) {
    let cases = async {
        let mut rig = in_time("listen", Rig::new(fabric, connector, address)).await;
        macro_rules! run {
            ($($case:path),* $(,)?) => {$(
                in_time(stringify!($case), async {
                    Box::pin($case(&mut rig)).await;
                    rig.buffers.all_come_back().await;
                })
                .await;
            )*};
        }
        run!(
            transfer::admin_commands_carry_data,
            transfer::commands_arrive_whole_and_in_order,
            transfer::every_size_moves_both_ways,
            transfer::fetches_may_be_late_and_out_of_order,
            transfer::a_write_may_complete_unfetched,
            transfer::errors_reach_the_host,
            transfer::buffers_may_be_outside_the_pool,
            transfer::a_short_payload_is_refused_or_delivered,
            transfer::flushing_ends_every_loan,
            transfer::results_survive_without_flow_control,
            transfer::a_full_queue_is_refilled_at_once,
            lifetime::queues_are_independent,
            lifetime::the_target_sees_the_host_close,
            lifetime::the_host_gets_last_answers_and_sees_the_target_close,
            lifetime::either_end_may_vanish_mid_transfer,
            lifetime::a_refused_host_is_told,
        );
        in_time("lifetime::queues_outlive_their_port", lifetime::queues_outlive_their_port(rig))
            .await;
    };
    LocalSet::new().run_until(cases).await;
}

async fn in_time<T>(name: &str, case: impl Future<Output = T>) -> T {
    eprintln!("conformance: {name}");
    let outcome = tokio::time::timeout(TIME_LIMIT, case).await;
    outcome.unwrap_or_else(|_| panic!("{name} did not finish within {TIME_LIMIT:?}"))
}

/// Bytes that differ by place and by `seed`.
fn pattern(seed: u16, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(u64::from(seed) << 32 | length as u64).fill(&mut bytes);
    bytes
}
