//! The clients that are connected, so that they can be counted, cancelled and ended.

use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use bytes::Bytes;
use columnar::{Result, bail};
use parking_lot::Mutex;
use warehouse::Session;

/// Beyond the limit, so many may be logging in, to cancel a statement or to be told that there is no room.
const LOGGING_IN: usize = 64;
const FIRST_PID: i32 = 1 << 30;

struct Peer {
    socket: TcpStream,
    /// Once it has logged in, with the key that cancels its statements.
    session: Option<(Arc<Session>, Bytes)>,
}

#[derive(Default)]
struct Table {
    peers: HashMap<i32, Peer>,
    admitted: i32,
    is_closed: bool,
}

pub(crate) struct Peers {
    table: Mutex<Table>,
    limit: usize,
}

/// A client's entry, which is removed when this is dropped.
pub(crate) struct Place {
    peers: Arc<Peers>,
    pub pid: i32,
}

impl Peer {
    fn end(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        self.session.iter().for_each(|(session, _)| session.cancel());
    }
}

impl Peers {
    pub fn new(limit: usize) -> Self {
        Self { table: Mutex::default(), limit }
    }

    pub fn admit(self: &Arc<Self>, socket: &TcpStream) -> Option<Place> {
        let mut table = self.table.lock();
        let socket = socket
            .try_clone()
            .ok()
            .filter(|_| !table.is_closed && table.peers.len() < self.limit.saturating_add(LOGGING_IN))?;
        table.admitted = (table.admitted + 1) % FIRST_PID;
        let pid = FIRST_PID + table.admitted;
        table.peers.insert(pid, Peer { socket, session: None });
        Some(Place { peers: self.clone(), pid })
    }

    pub fn cancel(&self, pid: i32, key: &Bytes) {
        let table = self.table.lock();
        let session = table.peers.get(&pid).and_then(|peer| peer.session.as_ref());
        session.filter(|(_, own)| own == key).iter().for_each(|(session, _)| session.cancel());
    }

    pub fn is_closed(&self) -> bool {
        self.table.lock().is_closed
    }

    pub fn close(&self) {
        let mut table = self.table.lock();
        table.is_closed = true;
        table.peers.values().for_each(Peer::end);
    }
}

impl warehouse::Backends for Peers {
    fn stop(&self, pid: i32, disconnect: bool) -> bool {
        let table = self.table.lock();
        let stop = |peer: &Peer| {
            if disconnect { peer.end() } else { peer.session.iter().for_each(|(session, _)| session.cancel()) }
        };
        table.peers.get(&pid).map(stop).is_some()
    }
}

impl Place {
    pub fn occupy(&self, session: &Arc<Session>, key: Bytes) -> Result<()> {
        let (mut table, limit) = (self.peers.table.lock(), self.peers.limit);
        if table.peers.values().filter(|peer| peer.session.is_some()).count() >= limit {
            bail!(Operational, "too many connections: the limit is {limit}");
        }
        table.peers.entry(self.pid).and_modify(|peer| peer.session = Some((session.clone(), key)));
        Ok(())
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let peer = self.peers.table.lock().peers.remove(&self.pid);
        peer.iter().for_each(Peer::end);
    }
}
