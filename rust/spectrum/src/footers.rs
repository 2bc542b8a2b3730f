//! The metadata at the end of Parquet and ORC files, kept by file version.

use std::any::Any;
use std::sync::Arc;

use columnar::{PerProcess, Result, Workers};
use quick_cache::sync::Cache;

use crate::File;
use crate::file::fetch_all;

/// Enough for most footers, so that one request fetches them.
const TAIL_BYTES: u64 = 64 << 10;
const CACHE_BYTES: u64 = 64 << 20;
/// How many footers are held undecoded at once.
const FILES_AT_ONCE: usize = 1024;

pub(crate) trait Footer: Any + Send + Sync + Sized {
    /// `tail` is the end of the file, and may be too little.
    fn parse(file: &File, tail: bytes::Bytes) -> Result<Self>;

    fn memory(&self) -> usize;
}

type Key = (Arc<str>, Arc<str>);
type Entry = (Arc<dyn Any + Send + Sync>, usize);

#[derive(Clone)]
struct Size;

impl quick_cache::Weighter<Key, Entry> for Size {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        entry.1 as u64
    }
}

static CACHE: PerProcess<Cache<Key, Entry, Size>> = PerProcess::new(|| Cache::with_weighter(256, CACHE_BYTES, Size));

pub(crate) fn read<F: Footer>(files: &[&File], workers: Workers) -> Result<Vec<Arc<F>>> {
    let key = |file: &File| (file.url.clone(), file.version.clone());
    let mut footers: Vec<_> = files.iter().map(|file| CACHE.get(&key(file))?.0.downcast::<F>().ok()).collect();
    let missing: Vec<_> = (0..files.len()).filter(|&index| footers[index].is_none()).collect();
    for indices in missing.chunks(FILES_AT_ONCE) {
        let tail = |&index: &usize| (files[index], files[index].size.saturating_sub(TAIL_BYTES)..files[index].size);
        let tails = fetch_all(&indices.iter().map(tail).collect::<Vec<_>>())?;
        let parsed =
            workers.map(indices.iter().zip(tails), |(&index, tail)| F::parse(files[index], tail).map(Arc::new))?;
        for (&index, footer) in indices.iter().zip(parsed) {
            CACHE.insert(key(files[index]), (footer.clone(), footer.memory()));
            footers[index] = Some(footer);
        }
    }
    Ok(footers.into_iter().flatten().collect())
}
