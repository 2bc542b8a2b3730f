//! Turns locations into lists of files. Nothing is remembered of a listing, so every statement sees the files as they are.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use columnar::{Result, bail, error, unsupported};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::s3::Bucket;
use crate::{AwsAccess, Credentials, File};

const MANIFEST_LIMIT: u64 = 256 << 20;
/// Deeper than any real tree, and an end to a loop of links.
const DEPTH_LIMIT: usize = 64;

/// A connection's way to files.
#[derive(Clone)]
pub struct Lake {
    access: Arc<dyn AwsAccess>,
    /// URLs that stand for local folders, the longest first.
    mounts: Arc<[(String, PathBuf)]>,
    credentials: Option<Credentials>,
    region: Option<String>,
    buckets: Arc<Mutex<HashMap<String, Arc<Bucket>>>>,
}

enum Place {
    Local(PathBuf),
    Remote(Arc<Bucket>, String),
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
    relative_path
        .split('/')
        .any(|name| name.starts_with(['.', '_', '#']) || name.ends_with('~') || name.ends_with("_$folder$"))
}

fn with_slash(url: &str) -> String {
    if url.is_empty() || url.ends_with('/') { url.into() } else { format!("{url}/") }
}

/// A location's folder, with its slash, and the rest.
fn split_name(url: &str) -> (&str, &str) {
    let root = url.find("://").map_or(0, |at| at + 3);
    match url[root..].rfind('/') {
        Some(at) => url.split_at(root + at + 1),
        None if root > 0 => (url, ""),
        None => ("", url),
    }
}

impl Lake {
    pub fn new(access: Arc<dyn AwsAccess>, mounts: impl IntoIterator<Item = (String, PathBuf)>) -> Self {
        let mut mounts: Vec<_> =
            mounts.into_iter().map(|(url, folder)| (url.trim_end_matches('/').to_owned(), folder)).collect();
        mounts.sort_by_key(|(url, _)| std::cmp::Reverse(url.len()));
        Self { access, mounts: mounts.into(), credentials: None, region: None, buckets: Arc::default() }
    }

    /// The lake as a statement with its own keys or region sees it.
    pub fn with_access(&self, credentials: Option<Credentials>, region: Option<String>) -> Self {
        let buckets = if credentials.is_none() && region.is_none() { self.buckets.clone() } else { Arc::default() };
        Self { credentials, region, buckets, ..self.clone() }
    }

    fn resolve(&self, url: &str) -> Result<Place> {
        let within = |(mount, folder): &(String, PathBuf)| {
            Some((
                folder.clone(),
                url.strip_prefix(mount.as_str()).filter(|rest| rest.is_empty() || rest.starts_with('/'))?,
            ))
        };
        if let Some((folder, rest)) = self.mounts.iter().find_map(within) {
            if rest.split(['/', '\\']).any(|name| name == "..") {
                bail!(Programming, "the location {url} leaves its mounted folder");
            }
            return Ok(Place::Local(folder.join(rest.trim_start_matches('/'))));
        }
        match url.split_once("://") {
            None => Ok(Place::Local(if url.is_empty() { ".".into() } else { url.into() })),
            Some(("file", path)) => Ok(Place::Local(path.into())),
            Some(("s3" | "s3a" | "s3n" | "S3", rest)) => {
                let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
                if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
                    bail!(Programming, "an s3:// location must start with a bucket's name");
                }
                let mut buckets = self.buckets.lock();
                if !buckets.contains_key(name) {
                    let bucket = Bucket::open(name, &self.access, self.credentials.as_ref(), self.region.as_deref())?;
                    buckets.insert(name.into(), Arc::new(bucket));
                }
                Ok(Place::Remote(buckets[name].clone(), key.into()))
            }
            Some((scheme, _)) => unsupported!("reading from {scheme}://"),
        }
    }

    /// The file that has exactly this name.
    fn file(&self, url: &str) -> Result<Option<File>> {
        Ok(match self.resolve(url)? {
            _ if url.ends_with('/') => None,
            Place::Local(path) => {
                fs::metadata(&path).ok().filter(fs::Metadata::is_file).map(|metadata| File::local(url, path, &metadata))
            }
            Place::Remote(_, key) if key.is_empty() => None,
            Place::Remote(bucket, key) => bucket.head(&key)?.map(|object| File::remote(&bucket, object)),
        })
    }

    /// The files under a folder whose paths within it start with `prefix`, each with that path, in order.
    fn list(&self, folder: &str, prefix: &str) -> Result<Vec<(String, File)>> {
        let mut files = Vec::new();
        match self.resolve(folder)? {
            Place::Local(path) => walk(&path, &with_slash(folder), "", prefix, &mut files)
                .map_err(|cause| error!(Operational, "cannot list {folder}: {cause}"))?,
            Place::Remote(bucket, key) => {
                let key = with_slash(&key);
                let (mut objects, folders) =
                    if prefix.is_empty() { (bucket.list(&key)?, Vec::new()) } else { bucket.list_children(&key)? };
                for folder in folders.iter().filter(|folder| folder.as_ref()[key.len()..].starts_with(prefix)) {
                    objects.extend(bucket.list(folder.as_ref())?);
                }
                for object in objects {
                    let name = object
                        .location
                        .as_ref()
                        .get(key.len()..)
                        .filter(|name| name.starts_with(prefix))
                        .map(String::from);
                    files.extend(name.map(|name| (name, File::remote(&bucket, object))));
                }
            }
        }
        files.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(files)
    }

    fn data_files(&self, folder: &str, prefix: &str, wanted: impl Fn(&str) -> bool) -> Result<Vec<File>> {
        let listed = self.list(folder, prefix)?.into_iter();
        Ok(listed.filter(|(name, file)| file.size > 0 && wanted(name)).map(|(_, file)| file).collect())
    }

    /// What a table's LOCATION names: a folder with its subfolders, a manifest, or one file.
    pub fn location_files(&self, url: &str) -> Result<Vec<File>> {
        let Some(file) = self.file(url)? else { return self.data_files(url, "", |name| !is_leftover(name)) };
        let head = file.read(0..file.size.min(256))?;
        let is_manifest =
            head.trim_ascii_start().starts_with(b"{") && memchr::memmem::find(&head, b"\"entries\"").is_some();
        if is_manifest { self.manifest_files(url) } else { Ok(Vec::from_iter(Some(file).filter(|file| file.size > 0))) }
    }

    /// What `from 'path'` names: a file, a folder or a glob.
    pub fn glob_files(&self, url: &str) -> Result<Vec<File>> {
        let files = match url.find(['*', '?', '[', '{']) {
            Some(wildcard) if self.file(url)?.is_none() => {
                let (folder, prefix) = split_name(&url[..wildcard]);
                let glob = globset::GlobBuilder::new(url[folder.len()..].trim_end_matches('/'))
                    .literal_separator(true)
                    .build();
                let glob = glob.map_err(|cause| error!(Programming, "{cause}"))?.compile_matcher();
                let matches = |name: &str| {
                    Path::new(name).ancestors().any(|path| !path.as_os_str().is_empty() && glob.is_match(path))
                };
                self.data_files(folder, prefix, |name| !is_leftover(name) && matches(name))?
            }
            _ => self.location_files(url)?,
        };
        found(files, url)
    }

    /// What COPY loads: every file whose name starts with the prefix.
    pub fn prefix_files(&self, url: &str) -> Result<Vec<File>> {
        let (folder, prefix) = split_name(url);
        // Checksums and markers are never data, unless the prefix names them.
        let is_data = |name: &str| {
            !is_leftover(&format!("{}{}", if prefix.is_empty() { "" } else { "named" }, &name[prefix.len()..]))
        };
        let listed = self.list(folder, prefix)?.into_iter().filter(|(name, _)| is_data(name)).map(|(_, file)| file);
        Ok(found(listed.collect(), url)?.into_iter().filter(|file| file.size > 0).collect())
    }

    pub fn manifest_files(&self, url: &str) -> Result<Vec<File>> {
        let file = self.file(url)?.ok_or_else(|| error!(Operational, "the manifest {url} does not exist"))?;
        if file.size > MANIFEST_LIMIT {
            return Err(file.invalid("it is too large for a manifest, which may have up to 256 MB"));
        }
        let manifest: Manifest = serde_json::from_slice(&file.read(0..file.size)?)
            .map_err(|cause| file.invalid(format_args!("invalid manifest: {cause}")))?;
        let mut files = Vec::new();
        for entry in manifest.entries {
            let relative = !entry.url.contains("://") && Path::new(&entry.url).is_relative();
            match self.file(&format!("{}{}", if relative { split_name(url).0 } else { "" }, entry.url))? {
                None if entry.mandatory => {
                    bail!(Operational, "the mandatory file {} of the manifest {url} does not exist", entry.url)
                }
                found => files.extend(found.filter(|file| file.size > 0)),
            }
        }
        Ok(files)
    }
}

fn found<T>(files: Vec<T>, url: &str) -> Result<Vec<T>> {
    if files.is_empty() { Err(error!(Operational, "no files found at {url}")) } else { Ok(files) }
}

fn walk(
    folder: &Path,
    root_url: &str,
    within: &str,
    prefix: &str,
    files: &mut Vec<(String, File)>,
) -> std::io::Result<()> {
    if within.matches('/').count() > DEPTH_LIMIT {
        return Err(std::io::Error::other(format!("folders are nested more than {DEPTH_LIMIT} deep")));
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{within}{}", entry.file_name().to_string_lossy());
        match name.starts_with(prefix).then(|| fs::metadata(entry.path())) {
            Some(Ok(metadata)) if metadata.is_dir() => {
                walk(&entry.path(), root_url, &format!("{name}/"), prefix, files)?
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
