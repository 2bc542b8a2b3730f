//! One file being written. Nobody sees a part of it, and it is removed again unless it is kept.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use columnar::{Error, Result, error};
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};

use crate::Lake;
use crate::bucket::Bucket;
use crate::io::{Pending, start, wait};
use crate::lake::{Place, split_name, with_slash};

/// Above S3's least size for a part, and enough for 10,000 parts to hold the largest file.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 2;

enum Medium {
    /// Written under a hidden name, which no listing shows.
    Local { path: PathBuf, draft: PathBuf, file: Option<fs::File>, durable: bool },
    Remote {
        bucket: Bucket,
        key: String,
        held: Vec<u8>,
        upload: Option<Box<dyn MultipartUpload>>,
        parts: Vec<Pending<()>>,
    },
}

pub(super) struct Output {
    medium: Medium,
    url: String,
    size: u64,
    /// Whether it can be seen under its name, and whether it is to stay.
    is_shown: bool,
    is_kept: bool,
}

fn unwritable(url: &str) -> impl Fn(io::Error) -> Error {
    move |cause| error!(Operational, "cannot write {url}: {cause}")
}

/// Makes a folder's entries survive a loss of power, and the folders above it too, which may be as new.
fn sync_folders(path: &Path) -> io::Result<()> {
    let mut synced = path.ancestors().skip(1).filter(|_| cfg!(unix)).map(|folder| fs::File::open(folder)?.sync_all());
    let own = synced.next().unwrap_or(Ok(()));
    // A folder further up may be closed to this user, or on a file system that cannot be synced.
    synced.for_each(drop);
    own
}

impl Output {
    pub fn create(lake: &Lake, url: &str, durable: bool) -> Result<Self> {
        let medium = match lake.resolve(url)? {
            Place::Local(path) => {
                let draft =
                    path.with_file_name(format!(".{}.{:x}", split_name(url).1, uuid::Uuid::new_v4().as_fields().0));
                let file = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::File::create_new(&draft));
                Medium::Local { path, draft, file: Some(file.map_err(unwritable(url))?), durable }
            }
            Place::Remote(bucket, key) => {
                Medium::Remote { bucket, key, held: Vec::new(), upload: None, parts: Vec::new() }
            }
        };
        Ok(Self { medium, url: url.into(), size: 0, is_shown: false, is_kept: false })
    }

    pub fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.size += bytes.len() as u64;
        match &mut self.medium {
            Medium::Local { file, .. } => {
                file.iter_mut().try_for_each(|file| file.write_all(&bytes)).map_err(unwritable(&self.url))
            }
            Medium::Remote { held, .. } => {
                held.extend(bytes);
                self.upload_parts(PART_BYTES)
            }
        }
    }

    /// Some stores want all parts but the last to have one size.
    fn upload_parts(&mut self, least: usize) -> Result<()> {
        let Medium::Remote { bucket, key, held, upload, parts } = &mut self.medium else { return Ok(()) };
        while held.len() >= least {
            let (bucket, key) = (bucket.clone(), key.clone());
            let upload = match upload {
                Some(upload) => upload,
                None => {
                    let (bucket, key) = (bucket.clone(), key.clone());
                    upload.insert(wait(async move {
                        bucket.send("write", &key, bucket.store.put_multipart(&bucket.path(&key)?)).await
                    })?)
                }
            };
            let part = upload.put_part(PutPayload::from(held.drain(..held.len().min(PART_BYTES)).collect::<Vec<_>>()));
            parts.push(start(async move { bucket.send("write", &key, part).await }));
            (parts.len() > PARTS_IN_FLIGHT).then(|| parts.remove(0).wait()).transpose()?;
        }
        Ok(())
    }

    /// An object shows from now on, since a bucket cannot rename.
    pub fn close(&mut self) -> Result<()> {
        if matches!(self.medium, Medium::Remote { upload: Some(_), .. }) {
            self.upload_parts(1)?;
        }
        match &mut self.medium {
            Medium::Local { file, durable, .. } => {
                file.take().filter(|_| *durable).map_or(Ok(()), |file| file.sync_all()).map_err(unwritable(&self.url))
            }
            Medium::Remote { bucket, key, held, upload, parts } => {
                parts.drain(..).try_for_each(Pending::wait)?;
                let (bucket, key, held, upload) = (bucket.clone(), key.clone(), std::mem::take(held), upload.take());
                let size = self.size;
                let complete = async move {
                    let Some(mut upload) = upload else {
                        return bucket
                            .send("write", &key, bucket.store.put(&bucket.path(&key)?, held.into()))
                            .await
                            .map(drop);
                    };
                    // If the reply is lost, the request that is sent again finds the upload gone.
                    let complete = async {
                        upload.complete().await.map(|_| true).or_else(|cause| {
                            matches!(cause, object_store::Error::NotFound { .. }).then_some(false).ok_or(cause)
                        })
                    };
                    let is_ours = |object: object_store::ObjectMeta| object.size == size;
                    if bucket.send("write", &key, complete).await? || bucket.head(&key).await?.is_some_and(is_ours) {
                        return Ok(());
                    }
                    Err(error!(Operational, "cannot write {}: its upload was aborted", bucket.url(&key)))
                };
                wait(complete).map(|()| self.is_shown = true)
            }
        }
    }

    pub fn publish(&mut self) -> Result<()> {
        let Medium::Local { path, draft, durable, .. } = &self.medium else { return Ok(()) };
        fs::rename(draft, path).map_err(unwritable(&self.url))?;
        self.is_shown = true;
        if *durable { sync_folders(path).map_err(unwritable(&self.url)) } else { Ok(()) }
    }

    pub fn keep(mut self) {
        self.is_kept = true;
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        match &mut self.medium {
            _ if self.is_kept => {}
            Medium::Local { path, draft, .. } => drop(fs::remove_file(if self.is_shown { path } else { draft })),
            Medium::Remote { bucket, key, upload, .. } => {
                let (bucket, key, upload, is_shown) = (bucket.clone(), key.clone(), upload.take(), self.is_shown);
                let undo = async move {
                    match upload {
                        Some(mut upload) => bucket.send("remove", &key, upload.abort()).await,
                        None if is_shown => bucket.remove(&key).await,
                        None => Ok(()),
                    }
                };
                // The statement may have been cancelled, which must not stop this.
                drop(columnar::task::Task::help(None, || wait(undo)));
            }
        }
    }
}

/// The locations under a folder that start with a prefix, hidden ones too. A link counts as a file, and is not followed.
pub fn existing_files(lake: &Lake, prefix: &str) -> Result<Vec<String>> {
    fn walk(folder: &Path, url: &str, start: &str, found: &mut Vec<String>) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            match entry.file_type()?.is_dir() {
                _ if !name.starts_with(start) => {}
                true => walk(&entry.path(), &format!("{url}{name}/"), "", found)?,
                false => found.push(format!("{url}{name}")),
            }
        }
        Ok(())
    }
    let ((folder, start), mut found) = (split_name(prefix), Vec::new());
    match lake.resolve(folder)? {
        Place::Local(path) if path.exists() => {
            walk(&path, &with_slash(folder), start, &mut found).map_err(unwritable(prefix))?
        }
        Place::Local(_) => {}
        Place::Remote(..) => found.extend(
            lake.list(folder, start, false)?
                .into_iter()
                .filter(|(name, _)| !name.is_empty())
                .map(|(_, file)| file.url.to_string()),
        ),
    }
    Ok(found)
}

pub fn remove_file(lake: &Lake, url: &str) -> Result<()> {
    match lake.resolve(url)? {
        Place::Local(path) => {
            fs::remove_file(path).map_err(|cause| error!(Operational, "cannot remove {url}: {cause}"))
        }
        Place::Remote(bucket, key) => wait(async move { bucket.remove(&key).await }),
    }
}
