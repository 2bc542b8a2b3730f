//! One client's conversation, and the simple protocol.

use std::collections::HashMap;
use std::net::TcpStream;
use std::sync::Arc;

use columnar::task::Watcher;
use columnar::{Result, bail};
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus as Status};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use warehouse::{Parameter, Session, Standing};

use crate::extended::{Portal, Prepared};
use crate::listener::Endpoint;
use crate::login::log_in;
use crate::peers::Place;
use crate::rows::{Answer, Formats, description};
use crate::wire::{Wire, protocol_error};

pub(crate) struct Client {
    pub wire: Wire,
    pub session: Arc<Session>,
    pub statements: HashMap<Option<String>, Arc<Prepared>>,
    pub portals: HashMap<Option<String>, Portal>,
    socket: Arc<TcpStream>,
    reported_zone: String,
}

pub(crate) fn serve_client(socket: TcpStream, endpoint: &Endpoint, place: &Place) -> Result<()> {
    let (watched, mut wire) = (Arc::new(socket.try_clone()?), Wire::open(socket, endpoint.tls.clone())?);
    let session = match log_in(&mut wire, endpoint, place) {
        Ok(Some(session)) => session,
        Ok(None) => return Ok(()),
        Err(cause) => return wire.send_error("FATAL", &cause),
    };
    let (statements, portals, reported_zone) = Default::default();
    let mut client = Client { wire, session, statements, portals, socket: watched, reported_zone };
    let outcome = client.converse();
    client.session.close();
    outcome.or_else(|cause| client.wire.send_error("FATAL", &cause))
}

impl Client {
    fn converse(&mut self) -> Result<()> {
        self.ready()?;
        let mut is_skipping = false;
        while let Some(request) = self.wire.receive()? {
            match request {
                Request::Terminate(_) => break,
                Request::Sync(_) => is_skipping = self.ready().map(|()| false)?,
                _ if is_skipping => {}
                Request::Query(query) => {
                    let outcome = self.script(&query.query);
                    self.report(outcome)?;
                    self.ready()?;
                }
                Request::Flush(_) => self.wire.flush()?,
                request if request.is_extended_query() => {
                    let outcome = self.extended(request);
                    is_skipping = self.report(outcome)?;
                }
                _ => return Err(protocol_error("the message was not expected")),
            }
        }
        Ok(())
    }

    /// Says whether there was an error to report.
    fn report(&mut self, outcome: Result<()>) -> Result<bool> {
        let Err(cause) = outcome else { return Ok(false) };
        self.session.fail_transaction()?;
        self.wire.send_error("ERROR", &cause).map(|()| true)
    }

    fn ready(&mut self) -> Result<()> {
        let status = match self.session.standing()? {
            Standing::Idle => Status::Idle,
            Standing::InTransaction => Status::Transaction,
            Standing::Failed => Status::Error,
        };
        if status != Status::Transaction {
            self.portals.clear();
        }
        let zone = self.session.setting("timezone")?;
        if zone != self.reported_zone {
            self.wire.send(Reply::ParameterStatus(ParameterStatus::new("TimeZone".into(), zone.clone())))?;
            self.reported_zone = zone;
        }
        self.wire.send(Reply::ReadyForQuery(ReadyForQuery::new(status)))?;
        self.wire.flush()
    }

    /// Stops a statement whose client has gone.
    pub fn watcher(&self) -> Watcher {
        let socket = self.socket.clone();
        Box::new(move |_| match socket.peek(&mut [0]) {
            Ok(1..) => Ok(()),
            Err(cause) if cause.kind() == std::io::ErrorKind::WouldBlock => Ok(()),
            _ => bail!(Operational, "the statement was cancelled, as its client has gone"),
        })
    }

    pub fn run(&self, sql: &str, parameters: &[Parameter]) -> Result<Answer> {
        self.session.answer(sql, parameters, Some(self.watcher())).map(Answer::new)
    }

    /// Several statements in one message are one transaction, unless they manage that themselves.
    fn script(&mut self, sql: &str) -> Result<()> {
        let (statements, is_managed) = warehouse::split_script(sql)?;
        if statements.is_empty() {
            return self.wire.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new()));
        }
        let is_wrapped = statements.len() > 1 && !is_managed && self.session.standing()? == Standing::Idle;
        is_wrapped.then(|| self.run("begin", &[])).transpose()?;
        let outcome = statements.iter().try_for_each(|statement| {
            let (mut answer, formats) = (self.run(statement, &[])?, Formats::default());
            if !answer.fields().is_empty() {
                self.wire.send(description(answer.fields(), &formats))?;
            }
            self.send_answer(&mut answer, &formats, usize::MAX)
        });
        is_wrapped.then(|| self.run(if outcome.is_ok() { "commit" } else { "rollback" }, &[])).transpose()?;
        outcome
    }
}
