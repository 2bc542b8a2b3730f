//! An UNLOAD whose files the fleet's workers write.

use std::collections::HashSet;

use columnar::task::Task;
use columnar::{Result, error};
use spectrum::Lake;
use spectrum::write::{Destination, Written, existing_files, remove_file};
use sql::bind::Relation;

use crate::fleet::Writing;
use crate::statement::Context;

/// Whether a file under the prefix is a part that a worker wrote, or the hidden draft of one.
fn is_part(url: &str, to: &Destination) -> bool {
    let name = url.rsplit('/').next().unwrap_or_default();
    let start = to.prefix.rsplit('/').next().unwrap_or_default();
    let numbered = name.strip_prefix(start).or_else(|| name.strip_prefix('.')?.strip_prefix(start));
    let is_number = |slice: &str| slice.len() >= 4 && slice.bytes().all(|byte| byte.is_ascii_digit());
    let is_ours = to.prefix.ends_with('/') || url.matches('/').count() == to.prefix.matches('/').count();
    is_ours && numbered.and_then(|name| name.split_once("_part_")).is_some_and(|(slice, _)| is_number(slice))
}

impl Context<'_> {
    /// `None` if the leader is to write the files. The destination must hold no parts yet.
    pub(super) fn export_on_fleet(
        &mut self,
        lake: &Lake,
        rows: &Relation,
        to: &Destination,
    ) -> Result<Option<Vec<Written>>> {
        let Some(mut fleet) = self.fleet().filter(|_| rows.plan.reads_files()) else { return Ok(None) };
        let outputs = rows.outputs();
        let plan = self.optimize(rows.plan.clone(), &outputs)?;
        // A worker that does not see a local folder would write to a disk of its own.
        let folder = lake.local_path(&to.prefix[..to.prefix.rfind('/').map_or(0, |at| at + 1)])?;
        let marker = |folder: std::path::PathBuf| {
            let made = std::fs::create_dir_all(&folder).and_then(|()| tempfile::NamedTempFile::new_in(&folder));
            made.map_err(|cause| error!(Operational, "cannot write {}: {cause}", to.prefix))
        };
        let marker = folder.map(marker).transpose()?;
        fleet.landmark = marker.as_ref().map(|marker| marker.path().into());
        fleet.writing = Some(Writing { to: to.clone(), access: lake.access.clone() });
        let outcome = self.execute(&plan, |executor| executor.delegate(&plan, &outputs, &fleet));
        if matches!(outcome, Ok(false)) {
            return Ok(None);
        }
        let mut files = std::mem::take(&mut *fleet.written.lock());
        files.retain(|_| outcome.is_ok());
        files.sort_by(|a, b| a.url.cmp(&b.url));
        // Removes what a failed statement wrote, or a worker before it died. Cancelling must not stop this.
        let kept: HashSet<_> = files.iter().map(|file| &file.url).collect();
        let swept = Task::help(None, || {
            let strays = existing_files(lake, &to.prefix)?.into_iter();
            strays.filter(|url| is_part(url, to) && !kept.contains(url)).try_for_each(|url| remove_file(lake, &url))
        });
        outcome.and(swept).map(|()| Some(files))
    }
}
