//! Parts of an external table's files, as a worker gets them. It lists nothing, and reads the versions that were listed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use columnar::source::{Cut, Share};
use columnar::{Result, Value, bail, packed};
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::columns::Columns;
use crate::file::Place;
use crate::scan::DataFile;
use crate::{Access, Description, ExternalTable, File, Lake, Listing, Partition, lake};

/// As much of a file as can be read apart from the rest.
pub(crate) struct Portion {
    pub data: Arc<DataFile>,
    pub part: Range<u64>,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SharedTable {
    pub description: Arc<Description>,
    pub columns: Arc<Columns>,
    pub access: Access,
}

#[derive(Serialize, Deserialize)]
enum SentPlace {
    Local(PathBuf),
    Remote { e_tag: Option<String> },
}

#[derive(Serialize, Deserialize)]
struct SentFile {
    url: Arc<str>,
    size: u64,
    version: Arc<str>,
    part: Range<u64>,
    place: SentPlace,
    keys: Vec<Value>,
}

impl SentFile {
    /// The portions are of one file, in order.
    fn new(portions: &[&Portion]) -> Result<Self> {
        let DataFile { file, keys } = &*portions[0].data;
        let place = match &file.place {
            Place::Local(path) => SentPlace::Local(std::path::absolute(path)?),
            Place::Remote(_, object) => SentPlace::Remote { e_tag: object.e_tag.clone() },
        };
        let part = portions[0].part.start..portions[portions.len() - 1].part.end;
        Ok(Self {
            url: file.url.clone(),
            size: file.size,
            version: file.version.clone(),
            part,
            place,
            keys: keys.to_vec(),
        })
    }

    fn into_partition(self, lake: &Lake) -> Result<Partition> {
        let Self { url, size, version, part, place, keys } = self;
        let place = match place {
            SentPlace::Local(path) => Place::Local(path),
            SentPlace::Remote { e_tag } => {
                let lake::Place::Remote(bucket, key) = lake.resolve(&url)? else {
                    bail!(Internal, "{url} is mounted on a worker alone");
                };
                let (location, last_modified) = (bucket.path(&key)?, chrono::DateTime::UNIX_EPOCH);
                Place::Remote(bucket, Arc::new(ObjectMeta { location, last_modified, size, e_tag, version: None }))
            }
        };
        let listing = Listing::Location(url.to_string());
        Ok(Partition { values: keys, listing, files: Some([File { url, size, version, part, place }].into()) })
    }
}

impl SharedTable {
    pub fn shares(&self, portions: &[Portion], cut: Cut) -> Result<Vec<Share>> {
        // COPY keeps every row, so all would have to come back.
        let portions = portions.iter().filter(|_| !self.description.tolerance.for_copy);
        let mut groups: BTreeMap<(u64, &[Value]), Vec<&Portion>> = BTreeMap::new();
        let mut before = 0;
        for portion in portions {
            let group = match cut {
                Cut::Bytes(bytes) => ((before + portion.bytes / 2) / bytes, [].as_slice()),
                Cut::Partitions => (0, &*portion.data.keys),
            };
            groups.entry(group).or_default().push(portion);
            before += portion.bytes;
        }
        let share = |portions: Vec<&Portion>| {
            let files = portions.chunk_by(|a, b| Arc::ptr_eq(&a.data, &b.data)).map(SentFile::new);
            let table = packed::pack(&(self, files.collect::<Result<Vec<_>>>()?))?;
            Ok(Share { bytes: portions.iter().map(|portion| portion.bytes).sum::<u64>().max(1), table })
        };
        groups.into_values().map(share).collect()
    }
}

impl ExternalTable {
    pub fn from_share(bytes: &[u8], lake: &Lake) -> Result<Self> {
        let (SharedTable { description, columns, access }, files): (_, Vec<SentFile>) = packed::unpack(bytes)?;
        let lake = lake.with_access(access);
        let partitions = files.into_iter().map(|file| file.into_partition(&lake)).collect::<Result<_>>()?;
        Ok(Self::over(description, columns, lake, partitions))
    }
}
