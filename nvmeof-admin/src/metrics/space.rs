//! The metrics of pools, volumes and sparse files.

use std::collections::HashMap;
use std::io;

use nvmeof_target::status::Snapshot;

use super::exposition::Kind::Gauge;
use super::exposition::{Labels, Page};
use crate::api::status::{Pool, Volume};

/// What a server has measured, beside what its target counts.
#[derive(Default)]
pub(crate) struct Space {
    pub(crate) pools: Vec<Pool>,
    /// By the names of their backends.
    pub(crate) files: HashMap<String, FileSpace>,
}

/// The bytes that a plain file takes, and those of its file system.
#[derive(Clone, Copy)]
pub(crate) struct FileSpace {
    pub(crate) allocated: u64,
    pub(crate) storage_size: u64,
    pub(crate) storage_free: u64,
}

/// A gauge's name, its help, and its value where that is known.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

const POOL: [Metric<Pool>; 5] = [
    ("nvmeof_pool_up", "Whether a pool can be read.", |it| Some(it.down.is_none().into())),
    ("nvmeof_pool_size_bytes", "The size of a pool's storage.", |it| it.size),
    ("nvmeof_pool_allocated_bytes", "What is used of it, also by others.", |it| it.allocated),
    ("nvmeof_pool_free_bytes", "What its volumes can still take.", |it| it.free),
    ("nvmeof_pool_provisioned_bytes", "The sizes of its volumes, added up.", |it| {
        it.down.is_none().then_some(it.provisioned)
    }),
];

const VOLUME: [Metric<Volume>; 3] = [
    ("nvmeof_volume_size_bytes", "The size of a volume or snapshot.", |it| Some(it.size)),
    ("nvmeof_volume_allocated_bytes", "How much of it has space in the pool.", |it| it.allocated),
    ("nvmeof_volume_free_bytes", "How much of the rest the pool has room for.", |it| it.free),
];

const FILE: [Metric<FileSpace>; 3] = [
    ("nvmeof_file_allocated_bytes", "The space that a namespace's file takes.", |it| {
        Some(it.allocated)
    }),
    ("nvmeof_file_system_size_bytes", "The size of its file system.", |it| Some(it.storage_size)),
    ("nvmeof_file_system_free_bytes", "What is free there.", |it| Some(it.storage_free)),
];

pub(super) fn write(page: &mut Page<'_>, space: &Space, status: &Snapshot) -> io::Result<()> {
    let Space { pools, files } = space;
    for (name, help, value) in FILE {
        let series = super::target::namespaces(status)
            .filter_map(|(labels, it)| Some((labels, value(files.get(it.name.as_ref()?)?)?)));
        page.family((name, Gauge, help), series)?;
    }
    for (name, help, value) in POOL {
        let series = pools.iter().filter_map(|it| Some((Labels::of("pool", &it.name), value(it)?)));
        page.family((name, Gauge, help), series)?;
    }
    let labels = |it: &Volume| Labels::of("pool", &it.name.pool).with("volume", &it.name.name);
    for (name, help, value) in VOLUME {
        let volumes = pools.iter().flat_map(|it| &it.volumes);
        page.family((name, Gauge, help), volumes.filter_map(|it| Some((labels(it), value(it)?))))?;
    }
    Ok(())
}
