//! Accepts connections, and ends them all when the server closes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use columnar::{Result, bail, error};
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::tokio_rustls::rustls::pki_types::pem::PemObject;
use pgwire::tokio::tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use pgwire::tokio::tokio_rustls::rustls::{ServerConfig, crypto};
use warehouse::Options;

use crate::client::serve_client;
use crate::login::Secret;
use crate::peers::Peers;

/// Enough for all but very long statements to run on the client's own thread.
const CLIENT_STACK_BYTES: usize = 64 << 20;

pub struct ServerOptions {
    pub host: String,
    pub port: u16,
    pub password: String,
    /// A chain of certificates and its key, in PEM.
    pub tls: Option<(Vec<u8>, Vec<u8>)>,
    /// The local folders that clients may read and write.
    pub folders: Vec<PathBuf>,
    pub max_connections: usize,
}

/// What all clients share.
pub(crate) struct Endpoint {
    pub warehouse: Options,
    pub secret: Arc<Secret>,
    pub tls: Option<TlsAcceptor>,
    pub needs_tls: bool,
    pub peers: Arc<Peers>,
}

/// Dropping it closes it.
pub struct Server {
    address: SocketAddr,
    peers: Arc<Peers>,
    accepting: Option<JoinHandle<()>>,
    process: u32,
}

fn acceptor((chain, key): &(Vec<u8>, Vec<u8>)) -> Result<TlsAcceptor> {
    let configure = || -> Result<_, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
        let builder = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
        // What a parser says of a key could quote it.
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "the key is not an unencrypted key in PEM")?;
        Ok(builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?)
    };
    let mut config =
        configure().map_err(|cause| error!(Programming, "the TLS certificate and key cannot be used: {cause}"))?;
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(Arc::new(config).into())
}

fn accept(listener: &TcpListener, endpoint: &Arc<Endpoint>) {
    let mut clients = Vec::<JoinHandle<()>>::new();
    for socket in listener.incoming().take_while(|_| !endpoint.peers.is_closed()) {
        clients.retain(|client| !client.is_finished());
        let Ok(socket) = socket else {
            // Most likely there are no file descriptors left.
            std::thread::sleep(Duration::from_millis(50));
            continue;
        };
        if let Some(place) = endpoint.peers.admit(&socket) {
            let (endpoint, thread) =
                (endpoint.clone(), std::thread::Builder::new().name("client".into()).stack_size(CLIENT_STACK_BYTES));
            clients.extend(thread.spawn(move || drop(serve_client(socket, &endpoint, &place))));
        }
    }
    clients.into_iter().for_each(|client| drop(client.join()));
}

impl Server {
    pub fn start(warehouse: &Options, options: ServerOptions) -> Result<Self> {
        let ServerOptions { host, port, .. } = &options;
        let ip = if host == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { host.parse::<IpAddr>() };
        let needs_tls = !ip.as_ref().is_ok_and(IpAddr::is_loopback);
        if needs_tls && options.tls.is_none() {
            bail!(
                Programming,
                "{host} is not a loopback address, so serving on it needs TLS; give a certificate and its key"
            );
        } else if options.password.is_empty() || options.max_connections == 0 || warehouse.path.is_none() {
            bail!(Programming, "a server needs a password, room for a connection, and a warehouse with a path");
        }
        let peers = Arc::new(Peers::new(options.max_connections));
        let real = |folder: &PathBuf| {
            folder
                .canonicalize()
                .map_err(|cause| error!(Operational, "cannot allow the folder {}: {cause}", folder.display()))
        };
        let endpoint = Arc::new(Endpoint {
            warehouse: Options {
                folders: Some(options.folders.iter().map(real).collect::<Result<_>>()?),
                ..warehouse.clone()
            },
            secret: Arc::new(Secret::new(&options.password)?),
            tls: options.tls.as_ref().map(acceptor).transpose()?,
            needs_tls,
            peers: peers.clone(),
        });
        let listener =
            ip.map_or_else(|_| TcpListener::bind((host.as_str(), *port)), |ip| TcpListener::bind((ip, *port)));
        let listener =
            listener.map_err(|cause| error!(Operational, "cannot listen on {host}, port {port}: {cause}"))?;
        let address = listener.local_addr()?;
        let accepting =
            std::thread::Builder::new().name("listener".into()).spawn(move || accept(&listener, &endpoint))?;
        Ok(Self { address, peers, accepting: Some(accepting), process: std::process::id() })
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let accepting = self.accepting.take();
        if self.process != std::process::id() {
            return std::mem::forget(accepting);
        }
        self.peers.close();
        if self.address.ip().is_unspecified() {
            self.address.set_ip(if self.address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        // Only a connection wakes the listener.
        if TcpStream::connect(self.address).is_ok() {
            drop(accepting.map(JoinHandle::join));
        }
    }
}
