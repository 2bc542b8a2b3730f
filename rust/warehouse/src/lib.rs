//! The leader: sessions, the catalog, transactions, and what each statement does.

mod catalog;
mod copy;
mod ddl;
mod frame;
mod history;
mod query;
mod resolve;
mod session;
mod settings;
mod statement;
mod system;
mod transaction;
mod upkeep;
mod write;

pub use history::QueryStats;
pub use query::Outcome;
pub use session::{Options, Parameter, Session};
pub use spectrum::{AwsAccess, Credentials};

/// The one database of a warehouse, and its one user.
const DATABASE: &str = "dev";
const USER: &str = "slicehouse";
