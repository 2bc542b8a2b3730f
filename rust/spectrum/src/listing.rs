//! Turns locations into lists of files.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use columnar::task::checkpoint;
use columnar::{Result, bail, error};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::Deserialize;

use crate::io::{self, PARALLEL_REQUESTS};
use crate::lake::{Place, split_name, with_slash};
use crate::{Access, File, Lake};

const MANIFEST_LIMIT: u64 = 256 << 20;
/// Deeper than any real tree, and an end to a loop of links.
const DEPTH_LIMIT: usize = 64;

/// A way to name files.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Listing {
    /// A table's LOCATION: a folder with its subfolders, a manifest, or one file.
    Location(String),
    /// A partition's LOCATION: as above, but a local folder that is gone holds nothing, as in a bucket.
    Partition(String),
    /// `from 'path'`: a location, or a glob.
    Glob(String),
    /// What COPY loads: every file whose name starts so.
    Prefix(String),
    Manifest(String),
    /// Delta Lake's manifests for Spectrum: a folder of text files with a location on each line.
    Symlinks(String),
}

#[derive(Deserialize)]
struct Manifest {
    entries: Vec<ManifestEntry>,
}

#[derive(Deserialize)]
struct ManifestEntry {
    url: String,
    #[serde(default)]
    mandatory: bool,
}

/// What jobs and editors leave beside data.
fn is_leftover(relative_path: &str) -> bool {
    let (folders, name) = relative_path.rsplit_once('/').unwrap_or(("", relative_path));
    let hidden = |name: &str| name.starts_with(['.', '_', '#']) || name.ends_with('~') || name.ends_with("_$folder$");
    hidden(name) || folders.split('/').any(|folder| hidden(folder) && !folder.contains('='))
}

/// The part of a glob before any wildcard's folder.
pub(crate) fn glob_root(url: &str) -> &str {
    url.find(['*', '?', '[', '{']).map_or(url, |wildcard| split_name(&url[..wildcard]).0)
}

/// Files, each with its path within the folder that was listed.
type Named = Vec<(String, File)>;

/// Work that is either done or waits for a bucket.
enum Request<T> {
    Done(T),
    Remote(BoxFuture<'static, Result<T>>),
}

/// Makes the remote requests concurrently.
fn complete<T: Send + 'static>(requests: Vec<Request<T>>) -> Result<Vec<T>> {
    let is_remote = requests.iter().any(|request| matches!(request, Request::Remote(_)));
    let pending = requests.into_iter().map(|request| match request {
        Request::Done(value) => std::future::ready(Ok(value)).boxed(),
        Request::Remote(pending) => pending,
    });
    let pending: Vec<_> = pending.collect();
    if is_remote {
        return io::wait(futures::stream::iter(pending).buffered(PARALLEL_REQUESTS).try_collect());
    }
    pending.into_iter().map(|done| done.now_or_never().expect("local work is done")).collect()
}

fn data_files(named: Named, wanted: impl Fn(&str) -> bool) -> Vec<File> {
    named
        .into_iter()
        .filter(|(name, file)| file.size > 0 && !is_leftover(name) && wanted(name))
        .map(|(_, file)| file)
        .collect()
}

impl Lake {
    /// The file that has exactly this name.
    fn find(&self, url: &str) -> Result<Request<Option<File>>> {
        Ok(match self.resolve(url)? {
            Place::Local(path) if !url.ends_with('/') => Request::Done(
                fs::metadata(&path)
                    .ok()
                    .filter(fs::Metadata::is_file)
                    .map(|metadata| File::local(url, path, &metadata)),
            ),
            Place::Remote(bucket, key) if !key.is_empty() && !key.ends_with('/') => Request::Remote(
                async move { Ok(bucket.head(&key).await?.map(|object| File::remote(&bucket, object))) }.boxed(),
            ),
            _ => Request::Done(None),
        })
    }

    fn file(&self, url: &str) -> Result<Option<File>> {
        Ok(complete(vec![self.find(url)?])?.remove(0))
    }

    pub fn is_file(&self, url: &str) -> Result<bool> {
        Ok(self.file(url)?.is_some())
    }

    /// The whole of a small file, such as a manifest, which is what `kind` calls it.
    pub fn read_small(&self, url: &str, kind: &str) -> Result<(File, bytes::Bytes)> {
        let file = self.file(url)?.ok_or_else(|| error!(Operational, "the {kind} {url} does not exist"))?;
        if file.size > MANIFEST_LIMIT {
            return Err(file.invalid(format_args!("it is too large for a {kind}, which may have up to 256 MB")));
        }
        Ok((file.clone(), file.read(0..file.size)?))
    }

    /// The files under a folder whose paths within it start with `prefix`, in order.
    fn start_listing(&self, folder: &str, prefix: &str, must_exist: bool) -> Result<Request<Named>> {
        let sorted = |mut files: Named| {
            files.sort_by(|a, b| a.0.cmp(&b.0));
            files
        };
        Ok(match self.resolve(folder)? {
            Place::Local(path) => {
                let mut files = Vec::new();
                match walk(self, &path, &with_slash(folder), "", prefix, &mut files) {
                    Err(cause) if must_exist || cause.kind() != ErrorKind::NotFound || path.exists() => {
                        return Err(cause
                            .downcast()
                            .unwrap_or_else(|cause| error!(Operational, "cannot list {folder}: {cause}")));
                    }
                    _ => Request::Done(sorted(files)),
                }
            }
            Place::Remote(bucket, key) => {
                let (start, prefix) = (with_slash(&key).len(), format!("{}{prefix}", with_slash(&key)));
                let list = async move {
                    let named = |object: object_store::ObjectMeta| {
                        Some((object.location.as_ref().get(start..)?.to_owned(), File::remote(&bucket, object)))
                    };
                    Ok(sorted(bucket.list(&prefix).await?.into_iter().filter_map(named).collect()))
                };
                Request::Remote(list.boxed())
            }
        })
    }

    pub(crate) fn list(&self, folder: &str, prefix: &str, must_exist: bool) -> Result<Named> {
        Ok(complete(vec![self.start_listing(folder, prefix, must_exist)?])?.remove(0))
    }

    pub fn files(&self, listing: &Listing) -> Result<Arc<[File]>> {
        Ok(self.all_files(std::slice::from_ref(listing))?.remove(0))
    }

    /// Lists partitions concurrently.
    pub(crate) fn all_files(&self, listings: &[Listing]) -> Result<Vec<Arc<[File]>>> {
        let key = |listing: &Listing| (self.access.clone(), listing.clone());
        let missing: Vec<_> =
            listings.iter().filter(|listing| !self.listed.lock().contains_key(&key(listing))).collect();
        let start = |listing: &&Listing| match listing {
            Listing::Partition(url) => self
                .start_listing(&with_slash(url), "", false)
                .or_else(|cause| self.file(url)?.map(|_| Request::Done(Vec::new())).ok_or(cause)),
            _ => Ok(Request::Done(Vec::new())),
        };
        for (listing, named) in missing.iter().zip(complete(missing.iter().map(start).collect::<Result<_>>()?)?) {
            let files = match listing {
                Listing::Partition(url) if named.is_empty() => self.single(url)?.unwrap_or_default(),
                Listing::Partition(_) => data_files(named, |_| true),
                Listing::Location(url) => self.location(url)?,
                Listing::Glob(url) => found(self.glob(url)?, url)?,
                Listing::Prefix(url) => self.prefix(url)?,
                Listing::Manifest(url) => self.manifest(url)?,
                Listing::Symlinks(url) => self.symlinks(url)?,
            };
            self.listed.lock().insert(key(listing), files.into());
        }
        let listed = self.listed.lock();
        Ok(listings.iter().map(|listing| listed[&key(listing)].clone()).collect())
    }

    /// The file of that name, or the files that it lists if it is a manifest.
    fn single(&self, url: &str) -> Result<Option<Vec<File>>> {
        let Some(file) = self.file(url)? else { return Ok(None) };
        let head = file.read(0..file.size.min(256))?;
        let mut json = jiter::Jiter::new(&head);
        let is_manifest = matches!(json.next_object(), Ok(Some("entries")))
            && memchr::memmem::find(&head, b"\"url\"").is_some()
            || url.ends_with("manifest") && head.trim_ascii_start().starts_with(b"{");
        if is_manifest {
            self.manifest(url).map(Some)
        } else {
            Ok(Some(Vec::from_iter(Some(file).filter(|file| file.size > 0))))
        }
    }

    fn location(&self, url: &str) -> Result<Vec<File>> {
        self.single(url)?.map_or_else(|| Ok(data_files(self.list(url, "", true)?, |_| true)), Ok)
    }

    fn glob(&self, url: &str) -> Result<Vec<File>> {
        let folder = glob_root(url);
        if folder == url || self.file(url)?.is_some() {
            return self.location(url);
        }
        let pattern = url[folder.len()..].trim_end_matches('/');
        let glob = globset::GlobBuilder::new(pattern).literal_separator(true).build();
        let glob = glob.map_err(|cause| error!(Programming, "{cause}"))?.compile_matcher();
        let prefix = pattern.split(['*', '?', '[', '{']).next().unwrap_or_default();
        let matches =
            |name: &str| Path::new(name).ancestors().any(|path| !path.as_os_str().is_empty() && glob.is_match(path));
        Ok(data_files(self.list(folder, prefix, true)?, matches))
    }

    fn prefix(&self, url: &str) -> Result<Vec<File>> {
        let (folder, prefix) = split_name(url);
        // Checksums and markers are never data, unless the prefix names them.
        let is_data = |name: &str| {
            !is_leftover(&format!(
                "{}{}",
                if prefix.is_empty() { "" } else { "named" },
                &name[prefix.len().min(name.len())..]
            ))
        };
        let listed =
            self.list(folder, prefix, true)?.into_iter().filter(|(name, _)| is_data(name)).map(|(_, file)| file);
        Ok(found(listed.collect(), url)?.into_iter().filter(|file| file.size > 0).collect())
    }

    fn manifest(&self, url: &str) -> Result<Vec<File>> {
        let (file, bytes) = self.read_small(url, "manifest")?;
        let manifest: Manifest =
            serde_json::from_slice(&bytes).map_err(|cause| file.invalid(format_args!("invalid manifest: {cause}")))?;
        self.entries(url, &manifest.entries)
    }

    fn symlinks(&self, url: &str) -> Result<Vec<File>> {
        let mut entries = Vec::new();
        for file in data_files(self.list(url, "", false)?, |_| true) {
            let (_, bytes) = self.read_small(&file.url, "manifest")?;
            let entry = |line: &str| ManifestEntry { url: line.replacen("file:/", "/", 1), mandatory: true };
            entries.extend(String::from_utf8_lossy(&bytes).lines().filter(|line| !line.is_empty()).map(entry));
        }
        self.entries(url, &entries)
    }

    fn entries(&self, manifest: &str, entries: &[ManifestEntry]) -> Result<Vec<File>> {
        let find = |ManifestEntry { url, .. }: &ManifestEntry| {
            let relative = !url.contains("://") && Path::new(url).is_relative();
            self.find(&format!("{}{url}", if relative { split_name(manifest).0 } else { "" }))
        };
        let mut files = Vec::new();
        for (entry, file) in entries.iter().zip(complete(entries.iter().map(find).collect::<Result<_>>()?)?) {
            if file.is_none() && entry.mandatory {
                bail!(Operational, "the mandatory file {} of the manifest {manifest} does not exist", entry.url);
            }
            files.extend(file.filter(|file| file.size > 0));
        }
        Ok(files)
    }

    /// Everything that the statement has listed, so that a later one can tell whether any of it has changed.
    pub fn observed(&self) -> Observed {
        let listed = self.listed.lock();
        Observed(
            listed
                .iter()
                .map(|((access, listing), files)| (access.clone(), listing.clone(), fingerprint(files)))
                .collect(),
        )
    }
}

#[derive(Clone, Default)]
pub struct Observed(Vec<(Access, Listing, u64)>);

impl Observed {
    /// Lists it all again, which the statement of `lake` then need not repeat.
    pub fn still_holds(&self, lake: &Lake) -> Result<bool> {
        for alike in self.0.chunk_by(|a, b| a.0 == b.0) {
            let listings: Vec<_> = alike.iter().map(|(_, listing, _)| listing.clone()).collect();
            let listed = lake.with_access(alike[0].0.clone()).all_files(&listings)?;
            if alike.iter().zip(listed).any(|((.., known), files)| *known != fingerprint(&files)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn memory(&self) -> usize {
        self.0.len() * 256
    }
}

fn fingerprint(files: &[File]) -> u64 {
    let mut hasher = DefaultHasher::new();
    files.iter().for_each(|file| (&file.url, &file.version).hash(&mut hasher));
    hasher.finish()
}

fn found<T>(files: Vec<T>, url: &str) -> Result<Vec<T>> {
    if files.is_empty() { Err(error!(Operational, "no files found at {url}")) } else { Ok(files) }
}

fn walk(
    lake: &Lake,
    folder: &Path,
    root_url: &str,
    within: &str,
    prefix: &str,
    files: &mut Named,
) -> std::io::Result<()> {
    checkpoint().map_err(std::io::Error::other)?;
    if within.matches('/').count() > DEPTH_LIMIT {
        return Err(std::io::Error::other(format!("folders are nested more than {DEPTH_LIMIT} deep")));
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{within}{}", entry.file_name().to_string_lossy());
        if name.starts_with(prefix) && entry.file_type()?.is_symlink() {
            lake.check_allowed(&entry.path(), &format!("{root_url}{name}")).map_err(std::io::Error::other)?;
        }
        match name.starts_with(prefix).then(|| fs::metadata(entry.path())) {
            Some(Ok(metadata)) if metadata.is_dir() => {
                walk(lake, &entry.path(), root_url, &format!("{name}/"), prefix, files)?
            }
            Some(Ok(metadata)) if metadata.is_file() => {
                files.push((name.clone(), File::local(&format!("{root_url}{name}"), entry.path(), &metadata)))
            }
            Some(Err(cause)) if !is_leftover(&name) => {
                return Err(std::io::Error::new(cause.kind(), format!("{name}: {cause}")));
            }
            _ => {}
        }
    }
    Ok(())
}
