//! Evaluates an expression on batches. Whatever reads a single dictionary-encoded column runs once per entry.

use std::ops::Range;
use std::sync::Arc;

use columnar::select::{code_range, complement, gather, map_pairs, positions, rows_where};
use columnar::{Array, Batch, Dictionary, Layout, Result, Strings, Vector, error};

use crate::grain::Grains;
use crate::{Column, Expr, Function, Op, compare};

/// Holds caches, so each thread needs its own clone.
#[derive(Clone)]
pub struct Evaluator(Node);

impl Evaluator {
    /// `columns` names the columns of the batches to come.
    pub fn new(expr: &Expr, columns: &[Column]) -> Result<Self> {
        Node::compile(expr, columns, true, false).map(Self)
    }

    /// Lets it give decimals of over 19 digits in 64 bits, where their values fit. Any evaluator can read those.
    pub fn narrow(&mut self) {
        let root = if let Node::PerEntry(node) = &mut self.0 { &mut node.inner } else { &mut self.0 };
        if let Node::Widened(inner) = root {
            *root = std::mem::replace(inner, Node::Column(0));
        }
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Result<Vector> {
        self.0.evaluate(Rows { batch, selection: None })
    }

    /// The rows for which a condition is true.
    pub fn select(&mut self, batch: &Batch) -> Result<Vec<u32>> {
        self.0.select(Rows { batch, selection: None })
    }
}

/// Some rows of a batch. Results are numbered within them.
#[derive(Clone, Copy)]
struct Rows<'a> {
    batch: &'a Batch,
    selection: Option<&'a [u32]>,
}

impl Rows<'_> {
    fn count(&self) -> usize {
        self.selection.map_or(self.batch.rows, <[u32]>::len)
    }

    fn column(&self, column: usize) -> Vector {
        self.batch.columns[column].clone().select(self.selection)
    }

    /// Runs `job` on some of these rows.
    fn within<T>(self, subset: &[u32], job: impl FnOnce(Rows) -> T) -> T {
        match self.selection {
            _ if subset.len() == self.count() => job(self),
            None => job(Rows { selection: Some(subset), ..self }),
            Some(selection) => job(Rows { selection: Some(&gather(selection, subset)), ..self }),
        }
    }
}

#[derive(Clone)]
enum Node {
    Column(usize),
    Constant(Array),
    PerEntry(Box<PerEntry>),
    Operation(Operation),
    Widened(Box<Node>),
}

#[derive(Clone)]
struct Operation {
    op: Op,
    args: Vec<Node>,
    layout: Layout,
    grains: Grains,
}

/// A dictionary of up to this many entries is mapped whole.
const SMALL_DICTIONARY: usize = 1 << 12;

/// An expression of one column.
#[derive(Clone)]
struct PerEntry {
    column: usize,
    /// Reads a batch of that column alone.
    inner: Node,
    dictionary: u64,
    rows_seen: usize,
    /// The entries that are mapped. A block of sorted rows uses a short stretch of a sorted dictionary.
    covered: Range<usize>,
    /// `Some(None)` if some entry fails; no row may use that entry, so rows are then evaluated themselves.
    mapped: Option<Option<Arc<Dictionary>>>,
}

impl PerEntry {
    fn mapped(&mut self, column: &Vector) -> Option<Vector> {
        if let Vector::Constant(value, rows @ 1..) = column {
            let result = self.inner.evaluate(Rows { batch: &Batch::from_arrays([value.clone()], 1), selection: None });
            return Some(Vector::Constant(result.ok()?.flat(), *rows));
        }
        let Vector::Coded(codes, dictionary) = column else { return None };
        if dictionary.id() != self.dictionary {
            (self.dictionary, self.rows_seen, self.mapped) = (dictionary.id(), 0, None);
        }
        self.rows_seen += codes.len();
        let all = dictionary.entries.len();
        if self.mapped.is_none() || self.covered.len() < all {
            let used = if all <= SMALL_DICTIONARY { 0..all } else { code_range(codes) };
            if self.mapped.is_none() || used.start < self.covered.start || used.end > self.covered.end {
                // Room to spare, so that the next blocks seldom need more.
                let spare = used.len() / 2;
                let wanted = used.start.saturating_sub(spare)..all.min(used.end + spare);
                // A large stretch is worth its cost only once enough rows have come since the last one.
                if wanted.len() > self.rows_seen * 4 {
                    return None;
                }
                (self.mapped, self.covered, self.rows_seen) = (Some(self.map(dictionary, wanted.clone())), wanted, 0);
            }
        }
        let mapped = self.mapped.clone()??;
        let codes = match self.covered.start as u32 {
            0 => codes.clone(),
            first => codes.iter().map(|code| code - first).collect(),
        };
        Some(Vector::Coded(codes, mapped))
    }

    fn map(&mut self, dictionary: &Arc<Dictionary>, entries: Range<usize>) -> Option<Arc<Dictionary>> {
        let batch = Batch::from_arrays([dictionary.entries.slice(entries.start, entries.len())], entries.len());
        let results = self.inner.evaluate(Rows { batch: &batch, selection: None }).ok()?.flat();
        let unchanged = match (&results.values, &dictionary.entries.values) {
            (columnar::Values::Text(after), columnar::Values::Text(before)) => {
                std::ptr::eq(after.views(), before.views()) && results.nulls == dictionary.entries.nulls
            }
            _ => false,
        };
        Some(if unchanged { dictionary.clone() } else { Dictionary::new(results) })
    }
}

/// As kernels take their arguments: flat or constant.
fn decoded(vector: Vector) -> Vector {
    if let Vector::Coded(..) = vector { Vector::Flat(vector.flat()) } else { vector }
}

/// Calls a function of text once for each combination of its arguments' entries, if those are far fewer than the rows.
fn per_combination(function: &Function, args: &[Vector], layout: Layout, rows: usize) -> Option<Vector> {
    let is_costly = layout == Layout::Text || args.iter().any(|arg| arg.entries().layout() == Layout::Text);
    let times = |count: usize, arg: &Vector| Some(count * arg.entries().len()).filter(|count| count * 3 <= rows);
    let count = args.iter().try_fold(1, times).filter(|_| is_costly && function.instance.is_none())?;
    let (mut codes, mut stride) = (vec![0; rows], 1);
    let spread = |arg: &Vector| {
        let Vector::Coded(own, dictionary) = arg else { return Vector::Constant(arg.entries().clone(), count) };
        let (step, entries) = (stride, dictionary.entries.len() as u32);
        (codes, stride) = (map_pairs(&codes, own, move |code, own| code + own * step), step * entries);
        Vector::Flat(dictionary.entries.take(&Vec::from_iter((0..count as u32).map(|code| code / step % entries))))
    };
    // A combination that fails may have no row.
    let results = (function.kernel)(&Vec::from_iter(args.iter().map(spread)), count).ok()?;
    Some(Vector::Coded(codes.into(), Dictionary::new(results)))
}

fn true_rows(condition: &Vector) -> Vec<u32> {
    match condition {
        Vector::Coded(codes, dictionary) => dictionary.true_rows(codes),
        Vector::Constant(value, rows) => {
            (0..if value.is_valid(0) && value.ints()[0] != 0 { *rows as u32 } else { 0 }).collect()
        }
        _ => {
            let array = condition.flat();
            compare::keep_valid(positions(array.ints(), |value| value != 0), &array)
        }
    }
}

/// Booleans that are true in `true_rows`.
fn flags(true_rows: &[u32], rows: usize) -> Array {
    let mut flags = vec![0i64; rows];
    true_rows.iter().for_each(|&row| flags[row as usize] = 1);
    flags.into()
}

impl Node {
    fn compile(expr: &Expr, columns: &[Column], per_entry: bool, narrow: bool) -> Result<Self> {
        let position = |column: &Column| {
            let position = columns.iter().position(|known| known == column);
            position.ok_or_else(|| error!(Internal, "the plan lost column {}", column.name))
        };
        let widened =
            |node| if expr.ty.layout() == Layout::Wide && !narrow { Self::Widened(Box::new(node)) } else { node };
        Ok(match &expr.op {
            Op::Column(column) => widened(Self::Column(position(column)?)),
            Op::Literal(value) => Self::Constant(Array::single(expr.ty.layout(), value)),
            _ if per_entry
                && let [only] = expr.columns().as_slice()
                && !expr.is_volatile() =>
            {
                let inner = Self::compile(expr, std::slice::from_ref(only), false, narrow)?;
                Self::PerEntry(Box::new(PerEntry {
                    column: position(only)?,
                    inner,
                    dictionary: 0,
                    covered: 0..0,
                    rows_seen: 0,
                    mapped: None,
                }))
            }
            op => {
                let either_width = matches!(op, Op::Call(function) if function.either_width);
                let args = expr
                    .args
                    .iter()
                    .map(|arg| Self::compile(arg, columns, per_entry, either_width))
                    .collect::<Result<_>>()?;
                let (op, layout, grains) = (op.clone(), expr.ty.layout(), Grains::default());
                widened(Self::Operation(Operation { op, args, layout, grains }))
            }
        })
    }

    fn evaluate(&mut self, rows: Rows) -> Result<Vector> {
        match self {
            Self::Column(column) => Ok(rows.column(*column)),
            Self::Constant(value) => Ok(Vector::Constant(value.clone(), rows.count())),
            Self::Operation(operation) => operation.evaluate(rows),
            Self::Widened(node) => node.evaluate(rows).map(Vector::widened),
            Self::PerEntry(node) => {
                let column = rows.column(node.column);
                match node.mapped(&column) {
                    Some(mapped) => Ok(mapped),
                    None => node.inner.evaluate(Rows {
                        batch: &Batch { columns: vec![column], rows: rows.count() },
                        selection: None,
                    }),
                }
            }
        }
    }

    fn select(&mut self, rows: Rows) -> Result<Vec<u32>> {
        match self {
            Self::Operation(operation) => operation.select(rows),
            Self::PerEntry(node) => {
                let column = rows.column(node.column);
                match node.mapped(&column) {
                    Some(mapped) => Ok(true_rows(&mapped)),
                    None => node
                        .inner
                        .select(Rows { batch: &Batch { columns: vec![column], rows: rows.count() }, selection: None }),
                }
            }
            _ => Ok(true_rows(&self.evaluate(rows)?)),
        }
    }
}

impl Operation {
    fn evaluate(&mut self, rows: Rows) -> Result<Vector> {
        let count = rows.count();
        match self.op {
            _ if count == 0 => return Ok(Vector::Flat(Array::empty(self.layout))),
            Op::And => return self.connective(rows, 0).map(Vector::Flat),
            Op::Or => return self.connective(rows, 1).map(Vector::Flat),
            Op::Case => return self.case(rows),
            Op::Coalesce => return self.coalesce(rows),
            _ => {}
        }
        let args = self.args.iter_mut().map(|arg| arg.evaluate(rows)).collect::<Result<Vec<_>>>()?;
        if let Op::Call(function) = &self.op
            && let Some(coded) = per_combination(function, &args, self.layout, count)
        {
            return Ok(coded);
        }
        let args: Vec<_> = args.into_iter().map(decoded).collect();
        let nulls = || crate::function::any_null(&args, count);
        Ok(Vector::Flat(match &self.op {
            Op::Call(function) if let Some(coded) = self.grains.evaluate(function, &args) => return Ok(coded),
            Op::Call(function) => (function.kernel)(&args, count)?,
            Op::Compare(comparison) => {
                let flags = flags(&compare::select(*comparison, &args[0], &args[1]), count);
                if *comparison == crate::Comparison::Same { flags } else { flags.with_nulls(nulls()) }
            }
            Op::In(set) => flags(&set.select(&args[0].flat()), count).with_nulls(nulls()),
            Op::Not => {
                Array::from(args[0].flat().ints().iter().map(|&value| i64::from(value == 0)).collect::<Vec<_>>())
                    .with_nulls(nulls())
            }
            Op::IsNull => flags(&args[0].flat().null_rows(), count),
            Op::Unpadded => args[0].flat().map_strings(Strings::without_trailing_blanks),
            other => columnar::bail!(Internal, "{other:?} cannot be evaluated"),
        }))
    }

    fn select(&mut self, rows: Rows) -> Result<Vec<u32>> {
        match self.op.clone() {
            _ if rows.count() == 0 => Ok(Vec::new()),
            Op::Compare(comparison) => {
                let (left, right) = (self.args[0].evaluate(rows)?, self.args[1].evaluate(rows)?);
                Ok(compare::select(comparison, &decoded(left), &decoded(right)))
            }
            Op::In(set) => Ok(set.select(&self.args[0].evaluate(rows)?.flat())),
            Op::IsNull => Ok(self.args[0].evaluate(rows)?.flat().null_rows()),
            Op::And => {
                let mut passed = self.args[0].select(rows)?;
                for term in &mut self.args[1..] {
                    passed = gather(&passed, &rows.within(&passed, |rows| term.select(rows))?);
                }
                Ok(passed)
            }
            Op::Or => {
                let mut failed: Vec<u32> = (0..rows.count() as u32).collect();
                for term in &mut self.args {
                    let passed = rows.within(&failed, |rows| term.select(rows))?;
                    failed = gather(&failed, &complement(&passed, failed.len()));
                }
                Ok(complement(&failed, rows.count()))
            }
            _ => Ok(true_rows(&self.evaluate(rows)?)),
        }
    }

    /// AND or OR. A term is evaluated only where none before it gave the `decisive` value.
    fn connective(&mut self, rows: Rows, decisive: i64) -> Result<Array> {
        let mut open: Vec<u32> = (0..rows.count() as u32).collect();
        let mut unknown = vec![false; rows.count()];
        for term in &mut self.args {
            let values = rows.within(&open, |rows| term.evaluate(rows))?.flat();
            let ints = values.ints();
            if values.nulls.is_some() {
                (0..open.len()).for_each(|index| unknown[open[index] as usize] |= !values.is_valid(index));
            }
            open = gather(&open, &rows_where(open.len(), |index| ints[index] != decisive || !values.is_valid(index)));
        }
        let mut results = vec![decisive; rows.count()];
        open.iter().for_each(|&row| results[row as usize] = 1 - decisive);
        Ok(Array::from(results).nullify(open.iter().map(|&row| row as usize).filter(|&row| unknown[row])))
    }

    fn case(&mut self, rows: Rows) -> Result<Vector> {
        let mut open: Vec<u32> = (0..rows.count() as u32).collect();
        let mut pieces = Vec::new();
        let (branches, otherwise) = self.args.as_chunks_mut();
        for [condition, result] in branches {
            let matched = rows.within(&open, |rows| condition.select(rows))?;
            if !matched.is_empty() {
                let taken = gather(&open, &matched);
                open = gather(&open, &complement(&matched, open.len()));
                pieces.push((rows.within(&taken, |rows| result.evaluate(rows))?, taken));
            }
        }
        pieces.push((rows.within(&open, |rows| otherwise[0].evaluate(rows))?, open));
        Ok(self.assemble(pieces, rows.count()))
    }

    fn coalesce(&mut self, rows: Rows) -> Result<Vector> {
        let mut open: Vec<u32> = (0..rows.count() as u32).collect();
        let mut pieces = Vec::new();
        for arg in &mut self.args {
            let values = rows.within(&open, |rows| arg.evaluate(rows))?;
            let still_null = match values.entries().nulls {
                Some(_) => gather(&open, &values.flat().null_rows()),
                None => Vec::new(),
            };
            pieces.push((values, std::mem::replace(&mut open, still_null)));
        }
        Ok(self.assemble(pieces, rows.count()))
    }

    /// Puts values for subsets of the rows together. Later pieces overwrite earlier ones.
    fn assemble(&self, mut pieces: Vec<(Vector, Vec<u32>)>, rows: usize) -> Vector {
        pieces.retain(|(_, rows)| !rows.is_empty());
        if pieces.len() == 1 {
            return pieces.remove(0).0;
        }
        let mut sources = vec![0; rows];
        let mut parts = Vec::new();
        let mut first = 0;
        for (values, rows) in pieces {
            let (part, step) = if let Vector::Constant(value, _) = values { (value, 0) } else { (values.flat(), 1) };
            rows.iter().zip(0..).for_each(|(&row, index)| sources[row as usize] = first + index * step);
            first += part.len() as u32;
            parts.push(part);
        }
        Vector::Coded(sources.into(), Dictionary::new(Array::concat(self.layout, &parts)))
    }
}
