//! Keys that are looked up when a host connects.

use std::io;
use std::sync::{Arc, Mutex};

use nvmeof_target::security::{DhGroup, HostConfig, KeySource};
use nvmeof_target::{Nqn, Options, Workers, async_trait};

use crate::rig::*;

/// Its answer for [`HOST`], which it cannot give while that is `None`. No other host has a key.
#[derive(Debug)]
struct Database(Mutex<Option<HostConfig>>);

#[async_trait]
impl KeySource for Database {
    async fn host(&self, host: &Nqn) -> io::Result<Option<HostConfig>> {
        pause(1).await;
        let answer = self.0.lock().unwrap().clone().ok_or(io::ErrorKind::TimedOut)?;
        Ok(Some(answer).filter(|it| it.nqn == *host))
    }
}

fn with_key(number: u8) -> HostConfig {
    let mut host = HostConfig::new(nqn(HOST)).with_dhchap_key(key(number));
    host.dhchap_group = DhGroup::Null;
    host
}

/// Only [`OTHER_HOST`] is configured.
async fn start() -> (Rig, Arc<Database>) {
    let database = Arc::new(Database(Mutex::new(Some(with_key(HOST_KEY)))));
    let mut options = Options::default().with_workers(Workers::Local(1));
    options.keys = Some(database.clone());
    (Rig::start_from(options, |config| drop(config.hosts.remove(0))).await, database)
}

#[test]
fn a_host_proves_the_key_that_the_source_has_now() {
    simulate(async {
        let (mut rig, database) = start().await;
        let (admin, mut io) = rig.plain().host_with(&Keys::right()).await;
        rig.change(|_| ()).await;
        rig.plain().pass(Connect::io(admin.controller, 2), &Keys::right()).await.works().await;
        rig.plain().host(KEYLESS_HOST).await.1.works().await;

        *database.0.lock().unwrap() = Some(with_key(NEW_KEY));
        let mut late = rig.plain().apply(Connect::admin(), ATR).await;
        assert_eq!(late.authenticate(&Keys::right()).await, REFUSED);
        rig.plain().pass(Connect::admin(), &Keys::new(NEW_KEY)).await;
        io.works().await;
    });
}

#[test]
fn no_host_gets_in_on_an_answer_that_cannot_be_kept_to() {
    simulate(async {
        let (rig, database) = start().await;
        let mut answers = [(); 3].map(|()| HostConfig::new(nqn(HOST)));
        answers[0].locked = true;
        answers[1].tls_key = Some(tls_key(HOST_KEY));
        answers[2].max_iops = 1.try_into().ok();
        for answer in answers.map(Some).into_iter().chain([None]) {
            *database.0.lock().unwrap() = answer;
            assert_eq!(rig.plain().attempt(Connect::admin()).await.0, 0x184);
        }
        rig.plain().apply(Connect { host: OTHER_HOST, ..Connect::admin() }, ATR).await;
    });
}
