//! A fabric that wraps another to get hold of the workers' buffer pools.

use std::sync::{Arc, Mutex};

use nvmeof_discovery::AddressSubtype;
use nvmeof_transport::target::{Fabric, Incoming, ListenOptions, Listener, Queue};
use nvmeof_transport::{Address, Error, Pool, Worker, async_trait};

#[derive(Clone, Debug, Default)]
pub(super) struct Pools(Arc<Mutex<Vec<Pool>>>);

#[derive(Debug)]
struct Watched<T>(T, Pools);

impl Pools {
    pub(super) fn watch(&self, fabric: impl Fabric) -> Arc<dyn Fabric> {
        Arc::new(Watched(fabric, self.clone()))
    }

    pub(super) fn assert_full(&self) {
        for pool in self.0.lock().expect("no panic").iter() {
            assert_eq!(pool.available(), pool.size(), "a buffer never came back");
            assert_eq!(pool.quota().waiters(), 0, "a command still waits");
        }
    }
}

#[async_trait]
impl<F: Fabric> Fabric for Watched<F> {
    async fn listen(
        &self,
        address: Address,
        options: &ListenOptions,
    ) -> Result<Box<dyn Listener>, Error> {
        Ok(Box::new(Watched(self.0.listen(address, options).await?, self.1.clone())))
    }

    fn supports_tls(&self) -> bool {
        self.0.supports_tls()
    }
}

#[async_trait]
impl Listener for Watched<Box<dyn Listener>> {
    fn address(&self) -> Address {
        self.0.address()
    }

    fn subtype(&self) -> AddressSubtype {
        self.0.subtype()
    }

    async fn accept(&mut self) -> Result<Box<dyn Incoming>, Error> {
        Ok(Box::new(Watched(self.0.accept().await?, self.1.clone())))
    }
}

#[async_trait(?Send)]
impl Incoming for Watched<Box<dyn Incoming>> {
    fn peer(&self) -> Address {
        self.0.peer()
    }

    async fn establish(self: Box<Self>, pool: &Pool) -> Result<Box<dyn Queue>, Error> {
        self.1.0.lock().expect("no panic").push(pool.clone());
        self.0.establish(pool).await
    }

    async fn establish_on(
        self: Box<Self>,
        pool: &Pool,
        worker: &Worker,
    ) -> Result<Box<dyn Queue>, Error> {
        self.1.0.lock().expect("no panic").push(pool.clone());
        self.0.establish_on(pool, worker).await
    }
}
