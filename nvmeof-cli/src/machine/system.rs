//! Kernel modules, libraries and limits.

use super::{Directory, Machine};

const CAP_IPC_LOCK: u64 = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Module {
    Loaded,
    Installed,
    Missing,
    /// Not loaded, and the kernel's list of modules is not here, as in a container.
    NotLoaded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memlock {
    Unlimited,
    /// The process has `CAP_IPC_LOCK`.
    Exempt,
    /// The hard limit, to which the programs raise the soft one.
    Bytes(u64),
}

impl Machine {
    /// `name` is spelt with underscores.
    pub(crate) fn module(&self, name: &str) -> Module {
        if self.root.join("sys/module").has(name) {
            return Module::Loaded;
        }
        let release = self.root.value("proc/sys/kernel/osrelease").unwrap_or_default();
        let lists = self.root.join(format!("lib/modules/{release}"));
        let files = [format!("/{name}.ko"), format!("/{}.ko", name.replace('_', "-"))];
        let is_in =
            |list| Some(lists.text(list)?).map(|list| files.iter().any(|f| list.contains(f)));
        match (is_in("modules.builtin"), is_in("modules.dep")) {
            (Some(true), _) => Module::Loaded,
            (_, Some(true)) => Module::Installed,
            (_, Some(false)) => Module::Missing,
            (_, None) => Module::NotLoaded,
        }
    }

    /// Whether a shared library is in one of the usual places.
    pub(crate) fn has_library(&self, name: &str) -> bool {
        self.library_directories().iter().any(|directory| directory.has(name))
    }

    /// Whether a plug-in for libibverbs is, with a name like `libmlx5-rdmav34.so`.
    pub(crate) fn has_provider(&self, name: &str) -> bool {
        let prefix = format!("lib{name}-rdmav");
        let is_in = |place: &Directory| place.names().iter().any(|file| file.starts_with(&prefix));
        self.library_directories()
            .iter()
            .any(|place| is_in(&place.join("libibverbs")) || is_in(place))
    }

    fn library_directories(&self) -> [Directory; 5] {
        let multiarch = format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        [&multiarch, "usr/lib64", "usr/lib", "usr/local/lib", "usr/local/lib64"]
            .map(|place| self.root.join(place))
    }

    pub(crate) fn memlock(&self) -> Option<Memlock> {
        let capabilities = self.root.parsed("proc/self/status", |status| {
            u64::from_str_radix(field(status, "CapEff:")?.trim(), 16).ok()
        });
        // The capability counts only in the first user namespace, which maps every id.
        let is_contained = self
            .root
            .text("proc/self/uid_map")
            .is_some_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
        if capabilities.is_some_and(|bits| bits & CAP_IPC_LOCK != 0) && !is_contained {
            return Some(Memlock::Exempt);
        }
        self.root.parsed("proc/self/limits", |limits| {
            match field(limits, "Max locked memory")?.split_whitespace().nth(1)? {
                "unlimited" => Some(Memlock::Unlimited),
                bytes => bytes.parse().ok().map(Memlock::Bytes),
            }
        })
    }
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name))
}
