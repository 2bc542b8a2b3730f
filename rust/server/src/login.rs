//! From a new connection to a session: the password, checked by SCRAM, and the settings that the client asks for.

use std::collections::HashMap;
use std::sync::Arc;

use columnar::{Result, bail, error};
use pgwire::api::auth::mechanism::{AuthMechanismFactory, AuthState};
use pgwire::api::auth::sasl::SaslMechanisms;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramAuth, gen_salted_password};
use pgwire::api::auth::{self, AuthSource, LoginInfo, Password};
use pgwire::api::{ClientInfo, PgWireConnectionState as State};
use pgwire::error::PgWireResult;
use pgwire::messages::startup::{Authentication, BackendKeyData, ParameterStatus, SecretKey, Startup};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use warehouse::{DATABASE, Options, Session};

use crate::listener::Endpoint;
use crate::peers::Place;
use crate::wire::{Wire, protocol_error};

const REPORTED: [(&str, &str); 8] = [
    ("server_version", "8.0.2"),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("integer_datetimes", "on"),
    ("is_superuser", "on"),
    // A backslash in a literal starts an escape, as in Redshift.
    ("standard_conforming_strings", "off"),
];

/// The password, salted.
pub(crate) struct Secret(Vec<u8>, Vec<u8>);

impl Secret {
    pub fn new(password: &str) -> Result<Self> {
        let salt: [u8; 16] = rand::random();
        let salted = gen_salted_password(password, &salt, SCRAM_ITERATIONS)
            .map_err(|_| error!(Programming, "the password cannot be used"))?;
        Ok(Self(salt.into(), salted))
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a password")
    }
}

#[async_trait::async_trait]
impl AuthSource for Secret {
    async fn get_password(&self, _: &LoginInfo) -> PgWireResult<Password> {
        Ok(Password::new(Some(self.0.clone()), self.1.clone()))
    }
}

fn authenticate(wire: &mut Wire, secret: &Arc<Secret>, startup: &Startup) -> Result<()> {
    let [user, driver] = ["user", "driver_version"].map(|key| startup.parameters.get(key).map_or("", String::as_str));
    wire.is_redshift_driver = driver.starts_with("Redshift");
    let mut exchange = SaslMechanisms::new(vec![Arc::new(ScramAuth::new(secret.clone()))]).create();
    wire.socket.set_state(State::AuthenticationInProgress);
    let mut state = wire.runtime.block_on(exchange.begin(&wire.socket));
    loop {
        match state {
            Err(_) | Ok(AuthState::Failed(_)) => {
                bail!(Operational, "password authentication failed for user \"{user}\"")
            }
            // This driver takes the empty name that ends the list for a mechanism, so it gets the list without it.
            Ok(AuthState::InProgress(Authentication::SASL(_))) if driver.starts_with("Redshift Python Driver") => {
                wire.output.extend_from_slice(b"R\0\0\0\x16\0\0\0\x0ASCRAM-SHA-256\0");
            }
            Ok(AuthState::InProgress(challenge)) => wire.send(Reply::Authentication(challenge))?,
            Ok(AuthState::Ok { final_message, .. }) => {
                return final_message
                    .into_iter()
                    .chain([Authentication::Ok])
                    .try_for_each(|last| wire.send(Reply::Authentication(last)));
            }
        }
        wire.flush()?;
        let Some(Request::PasswordMessageFamily(answer)) = wire.receive()? else {
            return Err(protocol_error("a password was expected"));
        };
        state = wire.runtime.block_on(exchange.next(&wire.socket, answer));
    }
}

/// Drivers send keys of their own, which are passed over; those in `options` are the user's, and must be known.
fn apply_settings(session: &Session, startup: &Startup) -> Result<()> {
    let given: HashMap<_, _> =
        startup.parameters.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.as_str())).collect();
    let direct = ["application_name", "timezone", "search_path", "statement_timeout", "query_group"];
    let direct = direct.into_iter().filter_map(|name| Some((name, *given.get(name)?)));
    let words = given.get("options").into_iter().flat_map(|options| options.split_whitespace());
    let listed =
        words.filter_map(|word| word.strip_prefix("-c").or(word.strip_prefix("--")).unwrap_or(word).split_once('='));
    direct.chain(listed).try_for_each(|(name, value)| session.set(&name.to_ascii_lowercase(), value))
}

/// `None` if the connection was only to cancel another's statement.
pub(crate) fn log_in(wire: &mut Wire, endpoint: &Endpoint, place: &Place) -> Result<Option<Arc<Session>>> {
    let startup = match wire.receive()? {
        Some(Request::Startup(startup)) => startup,
        Some(Request::CancelRequest(cancel)) => {
            endpoint.peers.cancel(cancel.pid, &cancel.secret_key.to_bytes());
            return Ok(None);
        }
        _ => return Ok(None),
    };
    if endpoint.needs_tls && !wire.socket.is_secure() {
        bail!(Operational, "this server takes only TLS connections");
    }
    wire.runtime.block_on(auth::protocol_negotiation(&mut wire.socket, &startup)).map_err(protocol_error)?;
    auth::save_startup_parameters_to_metadata(&mut wire.socket, &startup);
    authenticate(wire, &endpoint.secret, &startup)?;
    if let Some(database) = startup.parameters.get("database").filter(|name| !["", DATABASE].contains(&name.as_str())) {
        bail!(Programming, "database \"{database}\" does not exist; a warehouse is the one database \"{DATABASE}\"");
    }
    let (backend, key) = (Some((place.pid, endpoint.peers.clone() as _)), SecretKey::I32(rand::random()));
    let session = Arc::new(Session::open(Options { backend, ..endpoint.warehouse.clone() })?);
    place.occupy(&session, key.to_bytes())?;
    apply_settings(&session, &startup)?;
    REPORTED.into_iter().try_for_each(|(name, value)| {
        wire.send(Reply::ParameterStatus(ParameterStatus::new(name.into(), value.into())))
    })?;
    wire.send(Reply::BackendKeyData(BackendKeyData::new(place.pid, key)))?;
    wire.socket.set_state(State::ReadyForQuery);
    wire.deadline = None;
    Ok(Some(session))
}
