//! A transaction works on its own copy of the catalog, and commits if nothing that it read or wrote has changed since.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use columnar::{Result, bail};
use storage::Contents;

use crate::catalog::{Binding, Definition, Id, Lock, Object, Objects, Snapshot, Store};

/// Ids below this are Redshift's own.
const FIRST_ID: Id = 100_000;

pub struct Transaction {
    base: Snapshot,
    permanent: Arc<Objects>,
    pub temporary: Arc<Objects>,
    read: RefCell<BTreeSet<Id>>,
    changed: BTreeSet<Id>,
    slices: usize,
    lock: Arc<Option<Lock>>,
}

impl Transaction {
    pub fn begin(store: &mut Store, temporary: Arc<Objects>) -> Result<Self> {
        let (lock, base) = (Arc::new(store.lock_for_reading()?), store.snapshot()?);
        Ok(Self {
            permanent: base.objects.clone(),
            base,
            temporary,
            read: RefCell::default(),
            changed: BTreeSet::new(),
            slices: store.slices(),
            lock,
        })
    }

    pub fn read_lock(&self) -> Arc<Option<Lock>> {
        self.lock.clone()
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.permanent.values().chain(self.temporary.values())
    }

    pub fn get(&self, id: Id) -> Option<Arc<Object>> {
        self.permanent.get(&id).or(self.temporary.get(&id)).cloned()
    }

    /// `None` looks for a schema.
    pub fn find(&self, schema: Option<Id>, name: &str) -> Option<Arc<Object>> {
        self.objects().find(|object| object.definition.schema == schema && object.name() == name).cloned()
    }

    pub fn note_read(&self, id: Id) {
        self.read.borrow_mut().insert(id);
    }

    /// Runs `job` without counting what it looks at as read.
    pub fn unnoted<T>(&self, job: impl FnOnce() -> T) -> T {
        let read = self.read.take();
        let found = job();
        self.read.replace(read);
        found
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Ids are random, so that transactions need not agree on them.
    pub fn create(&mut self, definition: Definition) -> Result<Arc<Object>> {
        self.check_free(definition.schema, &definition.name)?;
        let id = std::iter::repeat_with(|| rand::random_range(FIRST_ID..i32::MAX as Id))
            .find(|&id| self.get(id).is_none())
            .expect("the search has no end");
        Ok(self.put(id, definition, Contents::default()))
    }

    pub fn check_free(&self, schema: Option<Id>, name: &str) -> Result<()> {
        if self.find(schema, name).is_some() {
            bail!(Programming, "{} \"{name}\" already exists", if schema.is_some() { "relation" } else { "schema" });
        }
        Ok(())
    }

    pub fn put(&mut self, id: Id, definition: Definition, contents: Contents) -> Arc<Object> {
        let object = Object::new(id, rand::random(), definition, contents, self.slices);
        self.home(&object).insert(id, object.clone());
        object
    }

    /// Changes the definition, and keeps the rows.
    pub fn redefine(
        &mut self,
        object: &Object,
        change: impl FnOnce(&mut Definition) -> Result<()>,
    ) -> Result<Arc<Object>> {
        let mut definition = object.definition.clone();
        change(&mut definition)?;
        Ok(self.put(object.id, definition, object.contents()))
    }

    /// Changes the rows, and keeps the definition.
    pub fn refill(&mut self, object: &Object, contents: Contents) -> Arc<Object> {
        self.put(object.id, object.definition.clone(), contents)
    }

    pub fn remove(&mut self, object: &Object) {
        self.home(object).remove(&object.id);
    }

    fn home(&mut self, object: &Object) -> &mut Objects {
        self.changed.extend((!object.is_temporary()).then_some(object.id));
        Arc::make_mut(if object.is_temporary() { &mut self.temporary } else { &mut self.permanent })
    }

    /// The caller holds the write lock if there are changes.
    pub fn commit(&self, store: &mut Store) -> Result<()> {
        if !self.has_changes() {
            return Ok(());
        }
        let latest = store.snapshot()?;
        let mut merged = (*latest.objects).clone();
        for id in &self.changed {
            merged.remove(id);
            merged.extend(self.permanent.get(id).map(|object| (*id, object.clone())));
        }
        if latest.version != self.base.version {
            let read = self.read.borrow();
            let moved = |id: &&Id| {
                self.base.objects.get(id).map(|object| object.version)
                    != latest.objects.get(id).map(|object| object.version)
            };
            let stale = read
                .union(&self.changed)
                .find(moved)
                .and_then(|id| self.base.objects.get(id).or(latest.objects.get(id)));
            if let Some(object) = stale.or_else(|| first_broken(&merged)) {
                bail!(
                    Conflict,
                    "1023: serializable isolation violation on \"{}\": another transaction changed it first; run this one again",
                    object.name()
                );
            }
        }
        store.commit(merged, &self.changed.iter().copied().collect::<Vec<_>>())
    }
}

/// An object that two transactions together have left with a taken name, or without what it depends on.
fn first_broken(objects: &Objects) -> Option<&Arc<Object>> {
    let mut names = BTreeSet::new();
    objects.values().find(|object| {
        let definition = &object.definition;
        let holds = |binding: &Binding| {
            objects.get(&binding.object).is_some_and(|bound| {
                binding.used.iter().all(|id| bound.definition.columns().iter().any(|column| column.id == *id))
            })
        };
        let has_schema = definition.schema.is_none_or(|schema| objects.contains_key(&schema));
        !(names.insert((definition.schema, &definition.name)) && has_schema && definition.bindings().iter().all(holds))
    })
}
