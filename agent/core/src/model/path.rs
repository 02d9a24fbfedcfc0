//! The name of a cgroup.

use std::{
    ffi::{OsStr, OsString},
    fmt::Write,
    os::unix::ffi::{OsStrExt, OsStringExt},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::model::printable;

const ESCAPE: char = char::REPLACEMENT_CHARACTER;

/// A path below the cgroup2 mount, with a leading slash.
///
/// The kernel allows names that are not UTF-8. Each stray byte is kept as U+FFFD and two hex
/// digits, so that every cgroup has a distinct, valid label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
#[display("{}", printable(_0))]
pub struct CgroupPath(Arc<str>);

impl CgroupPath {
    pub fn root() -> Self {
        Self("/".into())
    }

    pub fn new(path: &str) -> Self {
        Self(format!("/{}", path.trim_matches('/')).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        &*self.0 == "/"
    }

    pub fn child(&self, name: &OsStr) -> Self {
        let mut path = self.prefix();
        let escape = |path: &mut String, bytes: &[u8]| {
            bytes.iter().for_each(|byte| write!(path, "{ESCAPE}{byte:02x}").expect("a String takes any write"));
        };
        for chunk in name.as_bytes().utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    ESCAPE => escape(&mut path, c.to_string().as_bytes()),
                    _ => path.push(c),
                }
            }
            escape(&mut path, chunk.invalid());
        }
        Self(path.into())
    }

    /// What the path of every descendant starts with.
    pub fn prefix(&self) -> String {
        if self.is_root() { "/".to_owned() } else { format!("{}/", self.0) }
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn parent(&self) -> Option<Self> {
        let (parent, name) = self.0.rsplit_once('/')?;
        (!name.is_empty()).then(|| Self::new(parent))
    }

    /// From the parent up to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), Self::parent)
    }

    /// From the top down to this path itself, without the root.
    pub fn lineage(&self) -> Vec<Self> {
        let mut lineage: Vec<_> = [self.clone()].into_iter().chain(self.ancestors()).collect();
        lineage.pop();
        lineage.reverse();
        lineage
    }

    /// How many levels below the root it is.
    pub fn depth(&self) -> usize {
        self.0.split('/').filter(|name| !name.is_empty()).count()
    }

    /// Whether `other` is this cgroup, or below it.
    pub fn holds(&self, other: &Self) -> bool {
        self == other || other.is_below(self)
    }

    /// The path of its child that holds `descendant`.
    pub fn child_towards<'a>(&self, descendant: &'a Self) -> Option<&'a str> {
        let start = descendant.is_below(self).then(|| self.0.trim_end_matches('/').len() + 1)?;
        Some(descendant.0[start..].find('/').map_or(&descendant.0, |length| &descendant.0[..start + length]))
    }

    pub fn is_below(&self, ancestor: &Self) -> bool {
        self.0
            .strip_prefix(&*ancestor.0)
            .is_some_and(|rest| rest.starts_with('/') || (ancestor.is_root() && !rest.is_empty()))
    }

    /// The kernel's own bytes, relative to the mount.
    pub fn relative(&self) -> OsString {
        let mut pieces = self.0[1..].split(ESCAPE);
        let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
        for piece in pieces {
            let byte = piece.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok());
            bytes.extend(byte);
            bytes.extend(&piece.as_bytes()[if byte.is_some() { 2 } else { 0 }..]);
        }
        if bytes.is_empty() { ".".into() } else { OsString::from_vec(bytes) }
    }
}

impl Default for CgroupPath {
    fn default() -> Self {
        Self::root()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ancestry_goes_by_component() {
        let path = CgroupPath::new("apps/api/");
        assert_eq!(path.ancestors().collect::<Vec<_>>(), [CgroupPath::new("apps"), CgroupPath::root()]);
        assert!(path.is_below(&CgroupPath::new("apps")) && path.is_below(&CgroupPath::root()));
        assert!(!path.is_below(&CgroupPath::new("app")) && !path.is_below(&path));
        let children = ["", "apps", "apps/api", "app"].map(|above| CgroupPath::new(above).child_towards(&path));
        assert_eq!(children, [Some("/apps"), Some("/apps/api"), None, None]);
    }

    #[test]
    fn a_stray_byte_differs_from_its_own_spelling() {
        let child = |name: &[u8]| CgroupPath::root().child(OsStr::from_bytes(name));
        let spelled = child("\u{fffd}ff".as_bytes());
        assert_ne!(child(b"\xff"), spelled);
        assert_eq!(spelled.relative(), "\u{fffd}ff");
    }

    proptest! {
        #![proptest_config(crate::model::testing::seeded(1000))]

        #[test]
        fn any_name_round_trips(name in prop::collection::vec((1..=255u8).prop_filter("a slash", |b| *b != b'/'), 1..20)) {
            let name = OsStr::from_bytes(&name);
            prop_assert_eq!(CgroupPath::root().child(name).relative(), name);
        }
    }
}
