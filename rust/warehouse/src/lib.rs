//! The leader: sessions, the catalog, transactions, and what each statement does.

mod catalog;
mod ddl;
mod explain;
mod external;
mod fleet;
mod frame;
mod guard;
mod history;
mod named;
mod outcome;
mod query;
mod resolve;
mod result_cache;
mod runner;
mod script;
mod session;
mod settings;
mod statement;
mod stream;
mod system;
mod transaction;
mod upkeep;
mod write;

pub use catalog::quoted;
pub use external::Glue;
pub use fleet::{Cluster, Ended, Tasks, Worker};
pub use history::QueryStats;
pub use outcome::Outcome;
pub use script::{Arguments, Standing};
pub use session::{Backends, Options, Parameter, Session};
pub use spectrum::{CloudAccess, Credentials};
pub use sql::parse::{Outline, outline, split_script};
pub use stream::Stream;
pub use system::{type_id, type_modifier, type_size, type_with_id};

/// The one database of a warehouse, and its one user.
pub const DATABASE: &str = "dev";
const USER: &str = "slicehouse";
