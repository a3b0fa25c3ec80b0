//! The Kubernetes plumbing that every controller and command shares. Nothing here judges anything.
//!
//! | For | Use |
//! |---|---|
//! | A client with the right settings | [`deciding_client`], [`multiplexing_client`], [`client`] |
//! | One call, with a deadline and an error that a person can read | [`call`] |
//! | Lists and watches that parse each object alone | [`Objects`], [`Watch`] |
//! | CSRs and Nodes, read only as far as judging needs | [`SlimCsr`], [`SlimNode`] |
//! | Whether the watches are current | [`WatchStatus`], [`Readiness`] |
//! | One replica at a time | [`Election`] |
//! | Events | [`Notice`] |
//! | Stopping | [`with_grace`] |

mod answers;
mod call;
mod connect;
mod election;
mod list_body;
mod node;
mod notice;
mod objects;
mod read;
mod recent;
mod server;
mod shutdown;
mod slim_csr;
mod status;
mod watch;

pub use self::call::{ApiError, SILENCE_LIMIT, call, despite_conflicts, own_username};
pub(crate) use self::call::{CALL_DEADLINE, own_node, send, too_slow};
pub use self::connect::{client, deciding_client, multiplexing_client};
pub use self::election::{Election, Leadership};
pub(crate) use self::node::Taints;
pub use self::node::{NodeState, SlimNode};
pub use self::notice::Notice;
pub use self::objects::{AnsweredBy, Objects};
pub use self::read::{Identity, Read, Unreadable};
pub(crate) use self::recent::{A_MOMENT, Recent};
pub use self::server::Server;
pub use self::shutdown::with_grace;
pub use self::slim_csr::SlimCsr;
pub use self::status::{Readiness, WatchStatus};
pub use self::watch::{Event, Watch};
