//! Locks on files, which the system releases if the process dies.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc::channel;

use columnar::task::receive;
use columnar::{Result, error};

/// Released when dropped.
pub struct Lock {
    file: File,
    process: u32,
}

impl Lock {
    fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            file: if path.exists() { File::open(path)? } else { File::create(path)? },
            process: std::process::id(),
        })
    }

    pub fn shared(path: &Path) -> Result<Self> {
        let lock = Self::open(path)?;
        lock.file.lock_shared()?;
        Ok(lock)
    }

    pub fn try_exclusive(path: &Path) -> Result<Option<Self>> {
        Ok(Some(Self::open(path)?).filter(|lock| lock.file.try_lock().is_ok()))
    }

    /// Another thread does the waiting, so that the statement can be stopped meanwhile.
    pub fn exclusive(path: &Path) -> Result<Self> {
        let (lock, (sender, receiver)) = (Self::open(path)?, channel());
        if lock.file.try_lock().is_ok() {
            return Ok(lock);
        }
        std::thread::Builder::new().spawn(move || sender.send(lock.file.lock().map(|()| lock)).is_ok())?;
        Ok(receive(&receiver)?.ok_or_else(|| error!(Internal, "the wait for a lock was abandoned"))??)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing would not do, as a forked child shares the open file. For the same reason the child must not unlock.
        if self.process == std::process::id() {
            let _ = self.file.unlock();
        }
    }
}
