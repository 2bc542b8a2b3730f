//! A session's prepared statements and cursors, and what a statement would return.

use std::sync::Arc;

use arrow::array::RecordBatch;
use columnar::task::Task;
use columnar::{Field, Result, SqlType, bail, error};
use expr::Expr;
use expr::cast::{CastMode, cast};
use sql::parse::Parsed;
use sql::statement::{Named, Statement};

use crate::script::{State, Step};
use crate::{Outcome, Stream};

pub(crate) type Prepared = (Vec<SqlType>, Arc<Parsed>);

pub(crate) struct Cursor {
    stream: Stream,
    /// Received and not yet fetched, the next one last.
    pending: Vec<RecordBatch>,
}

impl Cursor {
    fn fetch(&mut self, mut rows: usize) -> Result<Outcome> {
        let mut batches = Vec::new();
        while rows > 0 {
            let Some(batch) = self.pending.pop() else {
                let Some(piece) = self.stream.receive()? else { break };
                self.pending = piece.batches.into_iter().rev().collect();
                continue;
            };
            let taken = rows.min(batch.num_rows());
            self.pending.extend((taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken)));
            batches.push(batch.slice(0, taken));
            rows -= taken;
        }
        Ok(Outcome { command: "FETCH", ..self.stream.head.with(batches) })
    }
}

impl State {
    fn cursor(&mut self, name: &str) -> Result<&mut Cursor> {
        self.cursors()
            .and_then(|cursors| cursors.get_mut(name))
            .ok_or_else(|| error!(Programming, "cursor \"{name}\" does not exist"))
    }

    /// The statement that an EXECUTE names, and its arguments.
    fn invocation(&mut self, name: &str, args: &[sql::ast::Expr], outer: &[Expr]) -> Result<(Arc<Parsed>, Vec<Expr>)> {
        let (types, body) = self
            .prepared
            .get(name)
            .cloned()
            .ok_or_else(|| error!(Programming, "prepared statement \"{name}\" does not exist"))?;
        if args.len() < types.len() {
            bail!(
                Programming,
                "prepared statement \"{name}\" takes {} parameters, and {} were given",
                types.len(),
                args.len()
            );
        }
        let args = self.inspect(outer, |context| {
            let value = |(index, arg)| {
                let value = context.bind(|binder| binder.constant(arg, "EXECUTE"))?;
                types.get(index).map_or(Ok(value.clone()), |&ty| cast(value, ty, CastMode::Assign))
            };
            args.iter().enumerate().map(value).collect()
        })?;
        Ok((body, args))
    }

    pub(crate) fn named(&mut self, statement: &Named, parameters: &[Vec<Expr>]) -> Result<Step> {
        let command = match statement {
            Named::Prepare { name, .. } if self.prepared.contains_key(name) => {
                bail!(Programming, "prepared statement \"{name}\" already exists")
            }
            Named::Prepare { name, types, body } => {
                self.prepared.insert(name.clone(), (types.clone(), body.clone()));
                "PREPARE"
            }
            Named::Execute(name, args) => {
                let lists =
                    parameters.iter().map(|outer| self.invocation(name, args, outer)).collect::<Result<Vec<_>>>()?;
                let body = lists[0].0.clone();
                return self.statement(&body, &lists.into_iter().map(|(_, args)| args).collect::<Vec<_>>());
            }
            // Drivers also name the statements that they prepared through the protocol, so an unknown name is no error.
            Named::Deallocate(name) => {
                self.prepared.retain(|known, _| name.as_ref().is_some_and(|name| name != known));
                if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }
            }
            Named::Declare(name, query) => {
                match self.cursors() {
                    None => bail!(Programming, "DECLARE CURSOR can run only between BEGIN and COMMIT"),
                    Some(cursors) if cursors.contains_key(name) => {
                        bail!(Programming, "cursor \"{name}\" already exists")
                    }
                    Some(_) => {}
                }
                let stream = self.statement(query, parameters)?.into_stream(&Arc::<Task>::default())?;
                self.cursors().map(|cursors| cursors.insert(name.clone(), Cursor { stream, pending: Vec::new() }));
                "DECLARE CURSOR"
            }
            Named::Fetch(name, rows) => return self.cursor(name)?.fetch(*rows).map(Step::Done),
            Named::Close(name) => {
                name.as_ref().map(|name| self.cursor(name)).transpose()?;
                self.cursors()
                    .into_iter()
                    .for_each(|cursors| cursors.retain(|known, _| name.as_ref().is_some_and(|name| name != known)));
                "CLOSE CURSOR"
            }
        };
        Ok(Step::Done(Outcome::command(command, 0)))
    }

    /// The columns that a statement would return.
    pub(crate) fn describe(&mut self, parsed: &Parsed, parameters: &[Expr]) -> Result<Arc<[Field]>> {
        Ok(match &parsed.statement {
            Statement::Query(query) => {
                self.inspect(parameters, |context| context.bind(|binder| binder.query(query)))?.fields().into()
            }
            Statement::Named(Named::Execute(name, args)) => {
                let (body, args) = self.invocation(name, args, parameters)?;
                self.describe(&body, &args)?
            }
            Statement::Named(Named::Fetch(name, _)) => self.cursor(name)?.stream.head.fields.clone(),
            Statement::Show(_) => self.statement(parsed, &[Vec::new()])?.finish()?.fields,
            Statement::Explain { .. } => crate::explain::fields().into(),
            Statement::AnalyzeCompression { .. } => crate::upkeep::compression_fields().into(),
            Statement::Offload(_) => crate::external::offload_fields().into(),
            _ => Arc::default(),
        })
    }
}
