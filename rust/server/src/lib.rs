//! The leader's endpoint: PostgreSQL's protocol, over the same sessions as the Python interface.
//!
//! Each client has a thread, on which its statements run, so a round trip costs no change of thread.

mod client;
mod extended;
mod listener;
mod login;
mod parameters;
mod peers;
mod rows;
mod states;
mod wire;

pub use listener::{Server, ServerOptions};
