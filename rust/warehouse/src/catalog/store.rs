//! The catalog on disk: a SQLite database that lists every object and its segments.
//!
//! A commit is one SQLite transaction, made after its segment files are synced. Two lock files do the rest: writers
//! take turns on `write.lock`, and every open transaction shares `read.lock`, so that files which no commit lists
//! any more are removed only when nobody can still be reading them.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use columnar::{Result, bail};
use rusqlite::{Connection, TransactionBehavior, params};
use storage::{Contents, FORMAT_VERSION, Part, Segment, SegmentStore};

use super::database::{Database, Failure};
use super::lock::Lock;
use super::{Definition, Id, Kind, Object, Objects, PUBLIC_SCHEMA, Partition, partition_changes};

const CATALOG_FILE: &str = "catalog.db";
/// "SLHS".
const APPLICATION_ID: u32 = 0x534C_4853;
const TABLES: &str = "
    CREATE TABLE warehouse (version INTEGER NOT NULL, nodes INTEGER NOT NULL, slices_per_node INTEGER NOT NULL);
    CREATE TABLE objects (id INTEGER PRIMARY KEY, version INTEGER NOT NULL, definition TEXT NOT NULL, parts TEXT NOT NULL);
    CREATE TABLE measurements (object INTEGER PRIMARY KEY, curve_and_analysis TEXT NOT NULL);
    CREATE TABLE partitions (object INTEGER, keys TEXT, location TEXT NOT NULL, PRIMARY KEY (object, keys)) WITHOUT ROWID;
    CREATE TABLE segments (id TEXT PRIMARY KEY, slice INTEGER NOT NULL, rows INTEGER NOT NULL, bytes INTEGER NOT NULL, deleted BLOB, inline BLOB);";

/// The catalog as of one commit.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub version: u64,
    pub objects: Arc<Objects>,
}

pub struct Store {
    /// `None` for a temporary warehouse, whose catalog is in memory alone.
    disk: Option<(PathBuf, Database)>,
    latest: Snapshot,
    pub segments: SegmentStore,
    pub nodes: usize,
    pub slices_per_node: usize,
    has_garbage: bool,
}

impl Store {
    pub fn temporary(segments: SegmentStore, nodes: usize, slices_per_node: usize) -> Self {
        let public =
            Object::new(PUBLIC_SCHEMA, 1, Definition::new(None, "public", Kind::Schema), Contents::default(), 0);
        let latest = Snapshot { version: 1, objects: Arc::new([(PUBLIC_SCHEMA, public)].into()) };
        Self { disk: None, latest, segments, nodes, slices_per_node, has_garbage: false }
    }

    /// `nodes` and `slices_per_node` are for a warehouse that does not exist yet.
    pub fn open(folder: &Path, nodes: usize, slices_per_node: usize, read_only: bool, durable: bool) -> Result<Self> {
        let folder: PathBuf = std::path::absolute(folder)?.components().collect();
        Self::open_folder(&folder, nodes, slices_per_node, read_only, durable)
            .map_err(|cause| cause.within(format_args!("cannot open the warehouse {}", folder.display())))
    }

    fn open_folder(
        folder: &Path,
        nodes: usize,
        slices_per_node: usize,
        read_only: bool,
        durable: bool,
    ) -> Result<Self> {
        let mut store =
            Self::temporary(SegmentStore { folder: folder.join("segments"), durable }, nodes, slices_per_node);
        let path = folder.join(CATALOG_FILE);
        if !path.exists() {
            if read_only {
                bail!(Operational, "it does not exist, and read_only does not create one");
            }
            store.create(folder)?;
        }
        let database = Database::open(&path, read_only)?;
        let pragma = |name| {
            database.with(|connection| Ok(connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0))?))
        };
        match (pragma("application_id")?, pragma("user_version")?) {
            (APPLICATION_ID, FORMAT_VERSION) => {}
            (APPLICATION_ID, other) => bail!(
                Operational,
                "it has format version {other}, and this release reads version {FORMAT_VERSION}; upgrade slicehouse"
            ),
            _ => bail!(Operational, "its {CATALOG_FILE} is not a slicehouse catalog"),
        }
        database.keep_log_files()?;
        let shape = database.with(|connection| {
            connection.pragma_update(None, "synchronous", store.synchronous())?;
            Ok(connection.query_row("SELECT nodes, slices_per_node FROM warehouse", [], |row| {
                Ok([row.get::<_, u32>(0)?, row.get(1)?])
            })?)
        });
        [store.nodes, store.slices_per_node] = shape?.map(|count| count as usize);
        (store.disk, store.latest, store.has_garbage) =
            (Some((folder.into(), database)), Snapshot::default(), !read_only);
        store.sweep();
        Ok(store)
    }

    /// The catalog is made under another name, so that it is never seen half made.
    fn create(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(&self.segments.folder)?;
        let _turn = Lock::exclusive(&folder.join("write.lock"))?;
        if folder.join(CATALOG_FILE).exists() {
            return Ok(());
        }
        if fs::read_dir(&self.segments.folder)?.next().is_some() {
            bail!(Operational, "it has segments but no {CATALOG_FILE}; restore that file, or choose another folder");
        }
        File::create(folder.join("read.lock"))?;
        let draft = folder.join("catalog.new");
        File::create(&draft)?;
        Database::open(&draft, false)?.with(|connection| {
            connection.pragma_update(None, "synchronous", self.synchronous())?;
            let marks = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};");
            connection.execute_batch(&format!("PRAGMA auto_vacuum = FULL; BEGIN; {marks} {TABLES}"))?;
            connection
                .execute("INSERT INTO warehouse VALUES (1, ?, ?)", [self.nodes as u32, self.slices_per_node as u32])?;
            write_object(connection, None, self.latest.objects.get(&PUBLIC_SCHEMA).map(Arc::as_ref))?;
            Ok(connection.execute_batch("COMMIT; PRAGMA journal_mode = WAL;")?)
        })?;
        fs::rename(draft, folder.join(CATALOG_FILE))?;
        #[cfg(unix)]
        folder
            .ancestors()
            .take_while(|_| self.segments.durable)
            .take(2)
            .try_for_each(|folder| File::open(folder)?.sync_all())?;
        Ok(())
    }

    fn synchronous(&self) -> &str {
        if self.segments.durable { "FULL" } else { "OFF" }
    }

    pub fn slices(&self) -> usize {
        self.nodes * self.slices_per_node
    }

    fn lock<T>(&self, name: &str, take: fn(&Path) -> Result<T>) -> Result<Option<T>> {
        self.disk.as_ref().map(|(folder, _)| take(&folder.join(name))).transpose()
    }

    pub fn lock_for_reading(&self) -> Result<Option<Lock>> {
        self.lock("read.lock", Lock::shared)
    }

    /// Waits for other writers.
    pub fn lock_for_writing(&self) -> Result<Option<Lock>> {
        self.lock("write.lock", Lock::exclusive)
    }

    /// The newest commit, reading only the objects that have changed.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        if let Some((_, database)) = &self.disk {
            let read = |connection: &mut Connection| {
                let transaction = connection.unchecked_transaction()?;
                let version = transaction
                    .prepare_cached("SELECT version FROM warehouse")?
                    .query_row([], |row| row.get::<_, i64>(0))? as u64;
                (version != self.latest.version)
                    .then(|| Ok(Snapshot { version, objects: Arc::new(self.read_objects(&transaction)?) }))
                    .transpose()
            };
            if let Some(newer) = database.with(read)? {
                self.latest = newer;
            }
        }
        Ok(self.latest.clone())
    }

    fn read_objects(&self, connection: &Connection) -> Result<Objects, Failure> {
        let mut objects = Objects::new();
        let mut statement = connection.prepare_cached("SELECT id, version, definition, parts FROM objects")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let (id, version): (Id, u64) = (row.get(0)?, row.get::<_, i64>(1)? as u64);
            let object = match self.latest.objects.get(&id) {
                Some(known) if known.version == version => known.clone(),
                known => {
                    let contents = self.read_contents(
                        connection,
                        id,
                        row.get_ref(3)?.as_str()?,
                        known.map(|known| known.contents()).unwrap_or_default(),
                    )?;
                    let mut definition: Definition = serde_json::from_str(row.get_ref(2)?.as_str()?)?;
                    if let Kind::ExternalTable(external) = &mut definition.kind {
                        external.partitions = read_partitions(connection, id)?;
                    }
                    Object::new(id, version, definition, contents, self.slices())
                }
            };
            objects.insert(id, object);
        }
        Ok(objects)
    }

    /// Segments that `known` has are kept, with what they have cached.
    fn read_contents(
        &self,
        connection: &Connection,
        id: Id,
        parts: &str,
        known: Contents,
    ) -> Result<Contents, Failure> {
        let known: HashMap<_, _> =
            known.parts.into_iter().map(|part| (part.segment.id.clone(), part.segment)).collect();
        let mut contents = Contents::default();
        let mut segments =
            connection.prepare_cached("SELECT slice, rows, bytes, deleted, inline FROM segments WHERE id = ?")?;
        for (id, sorted) in serde_json::from_str::<Vec<(String, bool)>>(parts)? {
            contents.parts.push(
                segments
                    .query_and_then([&id], |row| -> Result<Part, Failure> {
                        let number = |index| row.get::<_, i64>(index).map(|number| number as usize);
                        let stored = Segment::stored(
                            &self.segments,
                            id.clone(),
                            number(0)?,
                            number(1)?,
                            number(2)?,
                            row.get_ref(4)?.as_blob_or_null()?.map(Arc::from),
                        );
                        let deleted = row
                            .get_ref(3)?
                            .as_blob_or_null()?
                            .map(lz4_flex::block::decompress_size_prepended)
                            .transpose()?;
                        let deleted = deleted
                            .map(|bytes| bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect());
                        Ok(Part {
                            segment: known.get(&id).cloned().unwrap_or_else(|| Arc::new(stored)),
                            deleted,
                            sorted,
                        })
                    })?
                    .next()
                    .ok_or("a segment is not listed")??,
            );
        }
        let mut measurements =
            connection.prepare_cached("SELECT curve_and_analysis FROM measurements WHERE object = ?")?;
        if let Some(row) = measurements.query([id])?.next()? {
            (contents.curve, contents.analysis) = serde_json::from_str(row.get_ref(0)?.as_str()?)?;
        }
        Ok(contents)
    }

    /// Stores the objects at `changed`. The caller holds the write lock, and `objects` builds on the newest commit.
    pub fn commit(&mut self, objects: Objects, changed: &[Id]) -> Result<()> {
        let version = self.latest.version + 1;
        if let Some((_, database)) = &self.disk {
            let write = |connection: &mut Connection| {
                let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
                for id in changed {
                    self.has_garbage |= write_object(
                        &transaction,
                        self.latest.objects.get(id).map(Arc::as_ref),
                        objects.get(id).map(Arc::as_ref),
                    )?;
                }
                transaction.execute("UPDATE warehouse SET version = ?", [version as i64])?;
                // Even a commit that reports failure may have reached the disk, so the files stay either way.
                changed
                    .iter()
                    .filter_map(|id| objects.get(id))
                    .flat_map(|object| object.contents().parts)
                    .for_each(|part| part.segment.keep_file());
                Ok(transaction.commit()?)
            };
            database.with(write).map_err(|cause| {
                cause.reworded(|message| format!("{message}; the commit may or may not have taken effect"))
            })?;
        }
        self.latest = Snapshot { version, objects: Arc::new(objects) };
        Ok(())
    }

    /// Removes the segment files that no commit lists, unless a transaction is open somewhere. A later call tries again.
    pub fn sweep(&mut self) {
        self.has_garbage = self.has_garbage && !self.try_sweep().unwrap_or(false);
    }

    fn try_sweep(&mut self) -> Result<bool> {
        let Some(lock) = self.lock("read.lock", Lock::try_exclusive)?.flatten() else { return Ok(false) };
        let objects = self.snapshot()?.objects;
        let listed: HashSet<_> = objects
            .values()
            .flat_map(|object| object.contents().parts)
            .map(|part| self.segments.path(&part.segment.id))
            .collect();
        let mut garbage =
            fs::read_dir(&self.segments.folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        garbage.retain(|path| path.extension().is_some_and(|extension| extension == "seg") && !listed.contains(path));
        if let Some((_, database)) = self.disk.as_ref().filter(|_| !garbage.is_empty()) {
            // A commit that failed may be whole in the log, to be replayed after a crash, until another overwrites it.
            database.with(|connection| Ok(connection.execute("UPDATE warehouse SET version = version + 1", [])?))?;
        }
        // No later commit can list a file that is unlisted now, so readers need not wait for the removal.
        drop(lock);
        garbage.into_iter().try_for_each(fs::remove_file)?;
        Ok(true)
    }
}

fn read_partitions(connection: &Connection, id: Id) -> Result<Vec<Arc<Partition>>, Failure> {
    let read = |row: &rusqlite::Row| {
        Ok(Arc::new(Partition { values: serde_json::from_str(row.get_ref(0)?.as_str()?)?, location: row.get(1)? }))
    };
    let mut statement = connection.prepare_cached("SELECT keys, location FROM partitions WHERE object = ?")?;
    let mut partitions = statement.query_and_then([id], read)?.collect::<Result<Vec<_>, Failure>>()?;
    partitions.sort();
    Ok(partitions)
}

/// Replaces one version of an object by another. Returns whether a segment file is no longer listed.
fn write_object(connection: &Connection, old: Option<&Object>, new: Option<&Object>) -> Result<bool, Failure> {
    let Some(id) = old.or(new).map(|object| object.id) else { return Ok(false) };
    let [before, after] = [old, new].map(|object| object.map(Object::contents).unwrap_or_default());
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| connection.prepare_cached(sql)?.execute(values);
    let mut gone: HashMap<_, _> = before.parts.iter().map(|part| (&part.segment.id, part)).collect();
    for Part { segment, deleted, .. } in &after.parts {
        let marks = || {
            deleted.as_ref().map(|words| {
                lz4_flex::block::compress_prepend_size(
                    &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(),
                )
            })
        };
        match gone.remove(&segment.id) {
            Some(known) if known.deleted == *deleted => 0,
            Some(_) => run("UPDATE segments SET deleted = ? WHERE id = ?", params![marks(), segment.id])?,
            None => {
                let values = params![
                    segment.id,
                    segment.slice as i64,
                    segment.rows as i64,
                    segment.bytes as i64,
                    marks(),
                    segment.inline.as_deref()
                ];
                run("INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?)", values)?
            }
        };
    }
    gone.keys().try_for_each(|id| run("DELETE FROM segments WHERE id = ?", params![id]).map(drop))?;
    let [old_partitions, new_partitions] =
        [old, new].map(|object| object.and_then(Object::external).map_or(&[][..], |external| &external.partitions));
    let (removed, added) = partition_changes(old_partitions, new_partitions);
    for partition in removed {
        run(
            "DELETE FROM partitions WHERE object = ? AND keys = ?",
            params![id, serde_json::to_string(&partition.values)?],
        )?;
    }
    for partition in added {
        run(
            "INSERT INTO partitions VALUES (?, ?, ?)",
            params![id, serde_json::to_string(&partition.values)?, partition.location],
        )?;
    }
    let addresses =
        |contents: &Contents| (contents.curve.as_ref().map(Arc::as_ptr), contents.analysis.as_ref().map(Arc::as_ptr));
    match new {
        Some(object) => {
            let parts: Vec<_> = after.parts.iter().map(|part| (&part.segment.id, part.sorted)).collect();
            run(
                "REPLACE INTO objects VALUES (?, ?, ?, ?)",
                params![
                    id,
                    object.version as i64,
                    serde_json::to_string(&object.definition)?,
                    serde_json::to_string(&parts)?
                ],
            )?;
            if addresses(&before) != addresses(&after) {
                run(
                    "REPLACE INTO measurements VALUES (?, ?)",
                    params![id, serde_json::to_string(&(&after.curve, &after.analysis))?],
                )?;
            }
        }
        None => {
            run("DELETE FROM objects WHERE id = ?", params![id])?;
            run("DELETE FROM measurements WHERE object = ?", params![id])?;
        }
    }
    Ok(gone.values().any(|part| part.segment.inline.is_none()))
}
