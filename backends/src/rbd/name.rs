//! How an image is named.

use std::fmt;
use std::str::FromStr;

/// An image or a snapshot as Ceph's tools write it: `POOL/[NAMESPACE/]IMAGE[@SNAPSHOT]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RbdName {
    pub(super) pool: String,
    /// Empty for the pool's default one.
    pub(super) namespace: String,
    pub(super) image: String,
    pub(super) snapshot: Option<String>,
}

/// Text that is not an [`RbdName`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an RBD image is named POOL/IMAGE, POOL/NAMESPACE/IMAGE or POOL/IMAGE@SNAPSHOT")]
#[non_exhaustive]
pub struct RbdNameError;

impl FromStr for RbdName {
    type Err = RbdNameError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (path, snapshot) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let parts: Vec<_> = path.split('/').collect();
        let is_bad = |part: &&str| part.is_empty() || part.contains(['/', '@', '\0']);
        let (pool, namespace, image) = match parts[..] {
            _ if parts.iter().chain(&snapshot).any(is_bad) => return Err(RbdNameError),
            [pool, image] => (pool, "", image),
            [pool, namespace, image] => (pool, namespace, image),
            _ => return Err(RbdNameError),
        };
        Ok(Self {
            pool: pool.to_owned(),
            namespace: namespace.to_owned(),
            image: image.to_owned(),
            snapshot: snapshot.map(str::to_owned),
        })
    }
}

impl fmt::Display for RbdName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/", self.pool)?;
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace)?;
        }
        f.write_str(&self.image)?;
        self.snapshot.iter().try_for_each(|snapshot| write!(f, "@{snapshot}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_the_rbd_tool_writes_them() {
        for text in ["rbd/disk", "rbd/team/disk", "rbd/disk@monday"] {
            assert_eq!(text.parse::<RbdName>().unwrap().to_string(), text);
        }
        assert_eq!("a/b/c@d".parse::<RbdName>().unwrap().namespace, "b");
        for text in ["", "disk", "rbd/", "/disk", "a/b/c/d", "a/b@", "a/b@c@d", "a@b/c", "a/b\0"] {
            assert_eq!(text.parse::<RbdName>(), Err(RbdNameError), "{text}");
        }
    }
}
