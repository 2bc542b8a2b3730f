//! Views of the rows and values in files that did not fit.

use columnar::{Result, Value};
use spectrum::{Fault, Remedy};

use super::logs::USER_ID;
use super::{Rows, View, row};
use crate::history::QueryRecord;
use crate::statement::Context;

pub(super) const VIEWS: &[View] = &[
    View {
        name: "stl_load_errors",
        columns: "userid:int slice:int tbl:int starttime:timestamp session:int query:int filename line_number:bigint colname type col_length
                  position:int raw_line raw_field_value err_code:int err_reason ?is_partial:int ?start_offset:bigint ?copy_job_id:bigint",
        rows: |context| faults(context, load_error),
    },
    View {
        name: "stl_replacements",
        columns: "userid:int query:int slice:int tbl:int starttime:timestamp session:int filename line_number:bigint colname raw_line",
        rows: |context| faults(context, replacement),
    },
    View {
        name: "svl_spectrum_scan_error",
        columns: "userid:int query:int location rowid colname original_value ?modified_value trigger action ?action_value error_code:int",
        rows: |context| faults(context, scan_error),
    },
];

fn faults(context: &Context, describe: fn(&QueryRecord, &Fault) -> Option<Vec<Value>>) -> Result<Rows> {
    let history = context.environment.history.lock();
    Ok(history
        .queries
        .iter()
        .flat_map(|query| query.profile.faults.iter().filter_map(move |fault| describe(query, fault)))
        .collect())
}

fn column(fault: &Fault) -> Option<&String> {
    fault.value.as_ref().map(|(field, _)| &field.name)
}

fn load_error(query: &QueryRecord, fault: &Fault) -> Option<Vec<Value>> {
    let table = query.profile.loaded_table.filter(|_| matches!(fault.remedy, Remedy::Fail | Remedy::DropRow))?;
    let (ty, raw) = fault.value.as_ref().map(|(field, raw)| (field.ty, raw)).unzip();
    let place = row![USER_ID, 0, table, query.started_at, query.pid, query.id, &*fault.file, fault.line];
    let length = ty.map(|ty| ty.length().unwrap_or(0).to_string());
    Some(
        [
            place,
            row![
                column(fault),
                ty.map(|ty| ty.internal_name()),
                length,
                fault.position,
                &fault.raw_line,
                raw,
                u32::from(fault.code),
                &fault.reason
            ],
        ]
        .concat(),
    )
}

fn replacement(query: &QueryRecord, fault: &Fault) -> Option<Vec<Value>> {
    let table = query.profile.loaded_table.filter(|_| matches!(fault.remedy, Remedy::Replace(_)))?;
    Some(row![
        USER_ID,
        query.id,
        0,
        table,
        query.started_at,
        query.pid,
        &*fault.file,
        fault.line,
        column(fault),
        &fault.raw_line
    ])
}

fn scan_error(query: &QueryRecord, fault: &Fault) -> Option<Vec<Value>> {
    let action = match fault.remedy {
        _ if query.profile.loaded_table.is_some() => return None,
        Remedy::Fail => "FAIL",
        Remedy::SetToNull => "SET_TO_NULL",
        Remedy::DropRow => "DROP_ROW",
        Remedy::Truncate => "TRUNCATE",
        Remedy::Replace(_) => "REPLACE",
    };
    let (line, raw) =
        (fault.line.map(|line| line.to_string()), fault.value.as_ref().map_or(&fault.raw_line, |(_, raw)| raw));
    Some(row![USER_ID, query.id, &*fault.file, line, column(fault), raw, &fault.reason, action, u32::from(fault.code)])
}
