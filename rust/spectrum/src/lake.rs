//! Turns locations into places on disk or in a bucket.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use columnar::{Result, Workers, bail, unsupported};
use parking_lot::Mutex;

use crate::bucket::Bucket;
use crate::cloud::{self, Store};
use crate::{Access, CloudAccess, File, Journal, Listing};

/// A connection keeps so many clients, each with its open sockets.
const KEPT_STORES: usize = 64;

/// What lasts as long as a connection.
struct Shared {
    cloud: Arc<dyn CloudAccess>,
    /// URLs that stand for local folders, the longest first.
    mounts: Vec<(String, PathBuf)>,
    /// If given, the only local folders that may be reached, without links in their paths.
    folders: Option<Vec<PathBuf>>,
    stores: Mutex<HashMap<(String, Access), Arc<dyn Store>>>,
    workers: Workers,
}

/// What a statement has listed. It sees the same files each time it looks, and the next statement looks anew.
pub(crate) type Listed = HashMap<(Access, Listing), Arc<[File]>>;

/// A statement's way to files.
#[derive(Clone)]
pub struct Lake {
    shared: Arc<Shared>,
    pub access: Access,
    pub(crate) listed: Arc<Mutex<Listed>>,
    pub journal: Arc<Journal>,
}

#[derive(Clone)]
pub(crate) enum Place {
    Local(PathBuf),
    /// With the key.
    Remote(Bucket, String),
}

pub fn with_slash(url: &str) -> String {
    if url.is_empty() || url.ends_with('/') { url.into() } else { format!("{url}/") }
}

/// A location's folder, with its slash, and the rest.
pub(crate) fn split_name(url: &str) -> (&str, &str) {
    let root = url.find("://").map_or(0, |at| at + 3);
    match url[root..].rfind('/') {
        Some(at) => url.split_at(root + at + 1),
        None if root > 0 => (url, ""),
        None => ("", url),
    }
}

/// Where a path leads once its links are followed. Its end need not exist, but may then hold no `..` or broken link.
fn real_path(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let existing = path.ancestors().find(|start| start.symlink_metadata().is_ok())?;
    let rest =
        path.strip_prefix(existing).ok().filter(|rest| rest.components().all(|part| part != Component::ParentDir))?;
    Some(existing.canonicalize().ok()?.join(rest))
}

impl Lake {
    pub(crate) fn check_allowed(&self, path: &Path, url: &str) -> Result<()> {
        let allows = |folders: &Vec<PathBuf>| {
            real_path(path).is_some_and(|real| folders.iter().any(|folder| real.starts_with(folder)))
        };
        if !self.shared.folders.as_ref().is_none_or(allows) {
            bail!(Programming, "{url} is outside the folders that this server allows");
        }
        Ok(())
    }

    pub fn new(
        cloud: Arc<dyn CloudAccess>,
        mounts: impl IntoIterator<Item = (String, PathBuf)>,
        mut folders: Option<Vec<PathBuf>>,
        workers: Workers,
    ) -> Self {
        let mut mounts: Vec<_> =
            mounts.into_iter().map(|(url, folder)| (url.trim_end_matches('/').to_owned(), folder)).collect();
        mounts.sort_by_key(|(url, _)| std::cmp::Reverse(url.len()));
        folders
            .iter_mut()
            .for_each(|folders| folders.extend(mounts.iter().filter_map(|(_, folder)| real_path(folder))));
        Self::over(Arc::new(Shared { cloud, mounts, folders, stores: Mutex::default(), workers }))
    }

    fn over(shared: Arc<Shared>) -> Self {
        Self { shared, access: Access::default(), listed: Arc::default(), journal: Arc::default() }
    }

    pub fn for_statement(&self) -> Self {
        Self::over(self.shared.clone())
    }

    pub fn mounts(&self) -> &[(String, PathBuf)] {
        &self.shared.mounts
    }

    /// For work that comes before a scan, such as decoding footers.
    pub(crate) fn workers(&self) -> Workers {
        self.shared.workers
    }

    pub fn with_access(&self, access: Access) -> Self {
        Self { access, ..self.clone() }
    }

    /// `None` for a location in a bucket.
    pub fn local_path(&self, url: &str) -> Result<Option<PathBuf>> {
        Ok(if let Place::Local(path) = self.resolve(url)? { Some(path) } else { None })
    }

    /// A bucket has no folders to make.
    pub fn make_folder(&self, url: &str) -> Result<()> {
        let Some(path) = self.local_path(url)? else { return Ok(()) };
        std::fs::create_dir_all(path)
            .map_err(|cause| columnar::error!(Operational, "cannot make the folder {url}: {cause}"))
    }

    pub(crate) fn resolve(&self, url: &str) -> Result<Place> {
        let local = |path: PathBuf| self.check_allowed(&path, url).map(|()| Place::Local(path));
        let within = |(mount, folder): &(String, PathBuf)| {
            let rest = url.strip_prefix(mount.as_str()).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            Some((folder.clone(), rest))
        };
        if let Some((folder, rest)) = self.shared.mounts.iter().find_map(within) {
            if rest.split(['/', '\\']).any(|name| name == "..") {
                bail!(Programming, "the location {url} leaves its mounted folder");
            }
            return local(folder.join(rest.trim_start_matches('/')));
        }
        let (scheme, rest) = match url.split_once("://") {
            None => return local(if url.is_empty() { ".".into() } else { url.into() }),
            Some(("file", path)) => return local(path.into()),
            Some(("s3" | "s3a" | "s3n" | "S3", rest)) => ("s3", rest),
            Some((scheme @ ("gs" | "az"), rest)) => (scheme, rest),
            Some((scheme, _)) => unsupported!("a location in {scheme}://"),
        };
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            bail!(Programming, "an {scheme}:// location must start with a bucket's name");
        }
        let id = (format!("{scheme}://{name}"), self.access.clone());
        let known = self.shared.stores.lock().get(&id).cloned();
        let store = known.map_or_else(|| cloud::open(scheme, name, &self.shared.cloud, &self.access), Ok)?;
        let (root, mut stores) = (url[..url.len() - rest.len() + name.len()].into(), self.shared.stores.lock());
        if stores.len() > KEPT_STORES {
            stores.clear();
        }
        stores.insert(id, store.clone());
        Ok(Place::Remote(Bucket { root, store, journal: self.journal.clone() }, key.into()))
    }
}
