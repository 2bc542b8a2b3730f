//! The extended protocol: statements that are parsed, described, bound and executed in turn.

use std::sync::{Arc, OnceLock};

use columnar::{Field, Result, bail, error};
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Parse, ParseComplete, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::EmptyQueryResponse;
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use warehouse::{Outline, Parameter, type_id, type_with_id};

use crate::client::Client;
use crate::parameters::{described_type, parameter};
use crate::rows::{Answer, Formats, description};
use crate::wire::protocol_error;

/// Of prepared statements, and of portals.
const NAMED_LIMIT: usize = 10_000;

pub(crate) struct Prepared {
    sql: String,
    outline: Outline,
    /// One for each parameter; 0 where the client gave none.
    types: Vec<u32>,
    /// What the client was told of its columns.
    described: OnceLock<Arc<[Field]>>,
}

pub(crate) struct Portal {
    statement: Arc<Prepared>,
    parameters: Vec<Parameter>,
    formats: Formats,
    answer: Option<Answer>,
}

fn missing(what: &str, name: &Option<String>) -> columnar::Error {
    error!(Programming, "{what} \"{}\" does not exist", name.as_deref().unwrap_or_default())
}

impl Client {
    pub fn extended(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Parse(parse) => self.parse(parse),
            Request::Bind(bind) => self.bind(bind),
            Request::Describe(describe) if describe.target_type == TARGET_TYPE_BYTE_STATEMENT => {
                self.describe(&describe.name)
            }
            Request::Describe(describe) if describe.name.is_some() && !self.portals.contains_key(&describe.name) => {
                let fields = self.session.describe(
                    &format!("fetch from {}", warehouse::quoted(&describe.name.unwrap_or_default())),
                    &[],
                    None,
                )?;
                self.send_columns(&fields, &Formats::default())
            }
            Request::Describe(describe) => self.with_portal(describe.name, |client, portal| {
                // Only a statement that returns rows is started early, to learn its columns.
                if portal.statement.outline.returns_rows {
                    client.start(portal)?;
                }
                client.send_columns(portal.answer.as_ref().map_or(&[], Answer::fields), &portal.formats)
            }),
            Request::Execute(execute) => self.with_portal(execute.name, |client, portal| {
                if portal.statement.outline.is_empty {
                    return client.wire.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new()));
                }
                let (limit, formats) =
                    (usize::try_from(execute.max_rows).ok().filter(|&rows| rows > 0), portal.formats.clone());
                let answer = client.start(portal)?;
                client.send_answer(answer, &formats, limit.unwrap_or(usize::MAX))
            }),
            Request::Close(close) => {
                if close.target_type == TARGET_TYPE_BYTE_STATEMENT {
                    self.statements.remove(&close.name);
                } else {
                    self.portals.remove(&close.name);
                }
                self.wire.send(Reply::CloseComplete(CloseComplete::new()))
            }
            _ => Err(protocol_error("the message was not expected")),
        }
    }

    fn check_room(&self) -> Result<()> {
        if self.statements.len().max(self.portals.len()) >= NAMED_LIMIT {
            bail!(Operational, "too many prepared statements or portals are open: the limit is {NAMED_LIMIT}");
        }
        Ok(())
    }

    fn statement(&self, name: &Option<String>) -> Result<Arc<Prepared>> {
        self.statements.get(name).cloned().ok_or_else(|| missing("prepared statement", name))
    }

    fn parse(&mut self, Parse { name, query, type_oids: mut types, .. }: Parse) -> Result<()> {
        self.check_room()?;
        let outline = warehouse::outline(&query)?;
        types.resize(types.len().max(outline.parameters), 0);
        self.statements.insert(name, Arc::new(Prepared { sql: query, outline, types, described: OnceLock::new() }));
        self.wire.send(Reply::ParseComplete(ParseComplete::new()))
    }

    fn bind(&mut self, bind: Bind) -> Result<()> {
        self.check_room()?;
        let (statement, formats) = (self.statement(&bind.statement_name)?, Formats(bind.parameter_format_codes));
        formats.check(statement.types.len())?;
        if bind.parameters.len() != statement.types.len() {
            return Err(protocol_error(format_args!(
                "the statement has {} parameters, and {} were given",
                statement.types.len(),
                bind.parameters.len()
            )));
        }
        let read = |(index, &ty): (usize, &u32)| {
            parameter(ty, bind.parameters[index].as_deref(), formats.is_binary(index))
                .map_err(|cause| cause.within(format_args!("parameter ${}", index + 1)))
        };
        let parameters = statement.types.iter().enumerate().map(read).collect::<Result<_>>()?;
        self.portals.insert(
            bind.portal_name,
            Portal { statement, parameters, formats: Formats(bind.result_column_format_codes), answer: None },
        );
        self.wire.send(Reply::BindComplete(BindComplete::new()))
    }

    fn describe(&mut self, name: &Option<String>) -> Result<()> {
        let statement = self.statement(name)?;
        let describe = |stand_in: fn(u32) -> Option<&'static [u8]>| {
            let parameters =
                statement.types.iter().map(|&ty| parameter(ty, stand_in(ty), false)).collect::<Result<Vec<_>>>()?;
            self.session.describe(&statement.sql, &parameters, Some(self.watcher()))
        };
        // Some arguments must be constants other than NULL, such as a date part or a number of tiles.
        let constant = |ty| {
            type_with_id(ty).filter(|ty| !ty.is_text()).map_or(Some(&b"day"[..]), |ty| ty.is_numeric().then_some(b"1"))
        };
        let fields = match statement.outline.returns_rows {
            true => describe(|_| None).or_else(|cause| describe(constant).map_err(|_| cause))?,
            false => Arc::default(),
        };
        self.wire.send(Reply::ParameterDescription(ParameterDescription::new(
            statement.types.iter().copied().map(described_type).collect(),
        )))?;
        self.send_columns(statement.described.get_or_init(|| fields), &Formats::default())
    }

    fn send_columns(&mut self, fields: &[Field], formats: &Formats) -> Result<()> {
        self.wire.send(if fields.is_empty() { Reply::NoData(NoData::new()) } else { description(fields, formats) })
    }

    /// A portal that fails is gone.
    fn with_portal(
        &mut self,
        name: Option<String>,
        job: impl FnOnce(&mut Self, &mut Portal) -> Result<()>,
    ) -> Result<()> {
        let mut portal = self.portals.remove(&name).ok_or_else(|| missing("portal", &name))?;
        job(self, &mut portal)?;
        self.portals.insert(name, portal);
        Ok(())
    }

    fn start<'a>(&self, portal: &'a mut Portal) -> Result<&'a mut Answer> {
        let answer = match portal.answer.take() {
            Some(answer) => answer,
            None => self.run(&portal.statement.sql, &portal.parameters)?,
        };
        portal.formats.check(answer.fields().len())?;
        // The client will read the bytes as the types that it was told of.
        let ids = |fields: &[Field]| fields.iter().map(|field| type_id(field.ty)).collect::<Vec<_>>();
        if portal.statement.described.get().is_some_and(|described| ids(described) != ids(answer.fields())) {
            bail!(
                NotSupported,
                "cached plan must not change result type; prepare the statement again, or cast its parameters"
            );
        }
        Ok(portal.answer.insert(answer))
    }
}
