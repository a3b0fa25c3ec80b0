//! One module for each command.

pub(crate) mod adopt;
pub(crate) mod approve;
pub(crate) mod check;
mod deployed;
pub(crate) mod doctor;
pub(crate) mod identities;
pub(crate) mod init;
#[cfg(feature = "aws")]
pub(crate) mod join;
pub(crate) mod lift;
pub(crate) mod pki;
pub(crate) mod revoke;
pub(crate) mod run;
mod run_flags;
pub(crate) mod trust;
pub(crate) mod user;
pub(crate) mod validate;
mod values;
#[cfg(not(feature = "aws"))]
pub(crate) mod without_aws;

#[cfg(not(feature = "aws"))]
pub(crate) use self::without_aws as join;
