//! A SQLite connection that is safe across `fork`.
//!
//! SQLite keeps a process-wide record of the file locks that it holds. A forked child inherits the record but not the
//! locks, so its own connections would go unprotected. The child therefore first closes those that it inherited.
//! That is safe because `fork` waits until no thread is within SQLite.

use std::cell::Cell;
use std::path::Path;
use std::sync::{Arc, Mutex, Once, PoisonError, RwLock, RwLockWriteGuard, Weak};
use std::time::Duration;

use columnar::{Error, Result, error};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, ffi};

pub type Failure = Box<dyn std::error::Error>;

type Slot = Mutex<Option<Connection>>;

/// Every connection, with the process that opened it.
static OPEN: Mutex<Vec<(u32, Weak<Slot>)>> = Mutex::new(Vec::new());

/// Shared by the threads that use a connection or the list of them; `fork` takes it alone.
static GATE: RwLock<()> = RwLock::new(());

thread_local! {
static FORKING: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
}

pub struct Database(Arc<Slot>);

fn failed(cause: impl std::fmt::Display) -> Error {
    let advice = if cause.to_string().contains("readonly") {
        "; a folder that cannot be written opens with read_only=True"
    } else {
        ""
    };
    error!(Operational, "the warehouse's catalog failed: {cause}{advice}")
}

extern "C" fn before_fork() {
    FORKING.set(Some(GATE.write().unwrap_or_else(PoisonError::into_inner)));
}

extern "C" fn after_fork() {
    FORKING.set(None);
}

fn entered<T, R>(lock: &Mutex<T>, job: impl FnOnce(&mut T) -> R) -> R {
    let _gate = GATE.read();
    job(&mut lock.lock().unwrap_or_else(PoisonError::into_inner))
}

fn register(slot: &Arc<Slot>) -> Result<()> {
    static HANDLERS: Once = Once::new();
    #[cfg(unix)]
    // SAFETY: the handlers only take and release a lock.
    HANDLERS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork)) });
    entered(&OPEN, |open| {
        let gone = open.extract_if(.., |(process, slot)| *process != std::process::id() || slot.strong_count() == 0);
        for inherited in gone.filter_map(|(_, slot)| slot.upgrade()?.lock().ok()?.take()) {
            inherited.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(failed)?;
        }
        open.push((std::process::id(), Arc::downgrade(slot)));
        Ok(())
    })
}

impl Database {
    pub fn open(path: &Path, read_only: bool) -> Result<Self> {
        let database = Self(Arc::default());
        register(&database.0)?;
        let flags = if read_only { OpenFlags::SQLITE_OPEN_READ_ONLY } else { OpenFlags::SQLITE_OPEN_READ_WRITE };
        let open = |slot: &mut Option<Connection>| -> Result<(), Failure> {
            let connection = slot.insert(Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?);
            Ok(connection.busy_timeout(Duration::from_secs(60))?)
        };
        entered(&database.0, open).map_err(failed)?;
        Ok(database)
    }

    /// Leaves the log's files in place at closing: a folder that cannot be written opens only if it has them.
    pub fn keep_log_files(&self) -> Result<()> {
        self.with(|connection| {
            let mut keep: std::ffi::c_int = 1;
            // SAFETY: the handle is open, and this operation reads one `int` through the pointer.
            unsafe {
                ffi::sqlite3_file_control(
                    connection.handle(),
                    c"main".as_ptr(),
                    ffi::SQLITE_FCNTL_PERSIST_WAL,
                    (&raw mut keep).cast(),
                )
            };
            // Any limit makes the last connection empty the log.
            Ok(connection.pragma_update(None, "journal_size_limit", 16 << 20)?)
        })
    }

    pub fn with<T>(&self, job: impl FnOnce(&mut Connection) -> Result<T, Failure>) -> Result<T> {
        entered(&self.0, |slot| job(slot.as_mut().ok_or("it belongs to the parent process")?)).map_err(failed)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        entered(&self.0, |slot| *slot = None);
    }
}
