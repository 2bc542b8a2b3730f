use columnar::Result;
use datafusion::common::ScalarValue;
use datafusion::functions_window as windows;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction as StockWindow};
use datafusion::logical_expr::{
    Expr as Stock, LogicalPlan, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit,
};
use expr::Column;
use plan::{Frame, WindowCall, WindowFunction};

use crate::custom::{self, Custom};
use crate::from_datafusion;
use crate::sliding;
use crate::table::{Table, name};

pub fn lower(mut table: Table, calls: &[(Column, WindowCall)]) -> Result<LogicalPlan> {
    // Calls over the same order share an operator, and so a sort.
    let mut groups: Vec<(&WindowCall, Vec<Stock>)> = Vec::new();
    for (column, call) in calls {
        let lowered = window(&mut table, call)?.alias(name(column));
        match groups.iter_mut().find(|(first, _)| first.partition == call.partition && first.order == call.order) {
            Some((_, group)) => group.push(lowered),
            None => groups.push((call, vec![lowered])),
        }
    }
    groups
        .into_iter()
        .try_fold(table.scan()?, |plan, (_, group)| plan.window(group))
        .and_then(|plan| plan.build())
        .map_err(from_datafusion)
}

fn window(table: &mut Table, call: &WindowCall) -> Result<Stock> {
    let mut args: Vec<_> = call.args.iter().map(|arg| table.operand(arg)).collect();
    let function: WindowFunctionDefinition = match &call.function {
        WindowFunction::Aggregate(function)
            if let Frame::Rows(Some(start), end) = call.frame
                && sliding::handles(function, call.args.first()) =>
        {
            let (name, function) = (format!("{function:?} {:?}", call.frame), function.clone());
            Custom::function(name, move |args| Ok(sliding::evaluate(&function, &args[0], start, end))).into()
        }
        WindowFunction::Aggregate(function) => {
            let (function, operand) = table.aggregate(function, call.args.first())?;
            args = vec![operand];
            function.into()
        }
        WindowFunction::RowNumber => windows::row_number::row_number_udwf().into(),
        WindowFunction::Rank => windows::rank::rank_udwf().into(),
        WindowFunction::DenseRank => windows::rank::dense_rank_udwf().into(),
        WindowFunction::PercentRank => windows::rank::percent_rank_udwf().into(),
        WindowFunction::CumeDist => windows::cume_dist::cume_dist_udwf().into(),
        WindowFunction::Offset => {
            let ignore_nulls = call.ignore_nulls;
            Custom::function(format!("offset {ignore_nulls}"), move |args| custom::offset(args, ignore_nulls)).into()
        }
        WindowFunction::FirstValue => windows::nth_value::first_value_udwf().into(),
        WindowFunction::LastValue => windows::nth_value::last_value_udwf().into(),
        WindowFunction::Ntile(number) | WindowFunction::NthValue(number) => {
            args.push(lit(*number));
            if call.args.is_empty() { windows::ntile::ntile_udwf() } else { windows::nth_value::nth_value_udwf() }
                .into()
        }
    };
    let mut window = StockWindow::new(function, args);
    window.params.partition_by = call.partition.iter().map(|key| table.operand(key)).collect();
    window.params.order_by = call.order.iter().map(|key| table.sort(key)).collect();
    window.params.null_treatment = call.ignore_nulls.then_some(NullTreatment::IgnoreNulls);
    let bound = |rows: Option<i64>, unbounded: fn(ScalarValue) -> WindowFrameBound| match rows {
        None => unbounded(ScalarValue::UInt64(None)),
        Some(0) => WindowFrameBound::CurrentRow,
        Some(rows @ ..0) => WindowFrameBound::Preceding(rows.unsigned_abs().into()),
        Some(rows) => WindowFrameBound::Following(rows.unsigned_abs().into()),
    };
    window.params.window_frame = match call.frame {
        Frame::ThroughPeers => WindowFrame::new((!call.order.is_empty()).then_some(false)),
        Frame::Rows(start, end) => WindowFrame::new_bounds(
            WindowFrameUnits::Rows,
            bound(start, WindowFrameBound::Preceding),
            bound(end, WindowFrameBound::Following),
        ),
    };
    Ok(window.into())
}
