//! A client's socket, as messages that a thread waits for.

use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use bytes::BytesMut;
use columnar::{Error, Misfit, Result, bail, error};
use pgwire::api::{ClientInfo, PgWireConnectionState as State};
use pgwire::messages::response::ErrorResponse;
use pgwire::messages::{DecodeContext, PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec, negotiate_tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;
use tokio::time::{Instant, timeout_at};
use tokio_util::codec::Framed;

use crate::states::sql_state;

const MESSAGE_LIMIT: usize = 32 << 20;
const LOGIN_TIME: Duration = Duration::from_secs(30);
/// Replies are sent once there are so many bytes of them, if not before.
const SEND_BYTES: usize = 64 << 10;

pub(crate) struct Wire {
    pub socket: Framed<MaybeTls, PgWireMessageServerCodec<()>>,
    pub runtime: Runtime,
    input: BytesMut,
    pub output: BytesMut,
    /// Until it has logged in.
    pub deadline: Option<Instant>,
    pub is_redshift_driver: bool,
}

pub(crate) fn protocol_error(cause: impl std::fmt::Display) -> Error {
    error!(Interface, "protocol violation: {cause}")
}

/// The decoder would replace bytes that are not UTF-8 in SQL, and accept SQL without its end.
fn check_text(kind: u8, body: &[u8]) -> Result<()> {
    let strings = match kind {
        b'Q' => 1,
        b'P' => 2,
        _ => return Ok(()),
    };
    let parts: Vec<_> = body.splitn(strings + 1, |&byte| byte == 0).collect();
    if parts.len() <= strings {
        return Err(protocol_error("a string has no end"));
    }
    let invalid = |_| error!(Data, "the SQL is not valid UTF-8").because(Misfit::NotUtf8);
    str::from_utf8(parts[strings - 1]).map(drop).map_err(invalid)
}

impl Wire {
    pub fn open(socket: TcpStream, tls: Option<TlsAcceptor>) -> Result<Self> {
        let (runtime, deadline) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build()?, Instant::now() + LOGIN_TIME);
        socket.set_nonblocking(true)?;
        let negotiate =
            async { timeout_at(deadline, negotiate_tls(tokio::net::TcpStream::from_std(socket)?, tls)).await? };
        let mut socket = runtime.block_on(negotiate)?.ok_or_else(|| protocol_error("TLS was not offered"))?;
        Ok(Self {
            input: std::mem::take(socket.read_buffer_mut()),
            socket,
            runtime,
            output: BytesMut::new(),
            deadline: Some(deadline),
            is_redshift_driver: false,
        })
    }

    fn decode(&mut self) -> Result<Option<Request>> {
        let mut context = DecodeContext::default();
        (context.protocol_version, context.awaiting_frontend_ssl) = (self.socket.protocol_version(), false);
        context.awaiting_frontend_startup = matches!(self.socket.state(), State::AwaitingStartup);
        context.authentication_in_progress = matches!(self.socket.state(), State::AuthenticationInProgress);
        let length =
            self.input.get(1..).and_then(<[u8]>::first_chunk).map(|&length| u32::from_be_bytes(length) as usize);
        if !context.awaiting_frontend_startup && length.is_some_and(|length| length > MESSAGE_LIMIT) {
            bail!(Interface, "protocol violation: the message is too large; the limit is 32 MB");
        }
        if let Some(body) =
            length.and_then(|length| self.input.get(5..length + 1)).filter(|_| !context.awaiting_frontend_startup)
        {
            check_text(self.input[0], body)?;
        }
        // The decoder panics on a body that is shorter than its counts say.
        let decoded = catch_unwind(AssertUnwindSafe(|| Request::decode(&mut self.input, &context)));
        decoded.map_err(|_| protocol_error("a message is malformed"))?.map_err(protocol_error)
    }

    /// `None` once the client has gone.
    pub fn receive(&mut self) -> Result<Option<Request>> {
        loop {
            if let Some(request) = self.decode()? {
                return Ok(Some(request));
            }
            self.input.reserve(8192);
            let (read, deadline) = (self.socket.get_mut().read_buf(&mut self.input), self.deadline);
            let read =
                async { if let Some(deadline) = deadline { timeout_at(deadline, read).await? } else { read.await } };
            if self.runtime.block_on(read)? == 0 {
                return Ok(None);
            }
        }
    }

    pub fn send(&mut self, reply: Reply) -> Result<()> {
        reply.encode(&mut self.output).map_err(protocol_error)?;
        self.send_if_full()
    }

    pub fn send_error(&mut self, severity: &str, cause: &Error) -> Result<()> {
        let mut message = cause.to_string().replace('\0', " ");
        message.truncate(message.floor_char_boundary(16 << 10));
        let fields = [(b'S', severity), (b'V', severity), (b'C', sql_state(cause)), (b'M', &message)];
        self.send(Reply::ErrorResponse(ErrorResponse::new(fields.map(|(code, text)| (code, text.into())).into())))?;
        self.flush()
    }

    pub fn send_if_full(&mut self) -> Result<()> {
        if self.output.len() >= SEND_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let socket = self.socket.get_mut();
        let write = async {
            socket.write_all_buf(&mut self.output).await?;
            socket.flush().await
        };
        Ok(self.runtime.block_on(write)?)
    }
}
