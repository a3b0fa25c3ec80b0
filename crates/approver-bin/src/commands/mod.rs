//! One module for each command.

pub(crate) mod adopt;
pub(crate) mod approve;
pub(crate) mod check;
pub(crate) mod doctor;
pub(crate) mod identities;
pub(crate) mod init;
pub(crate) mod join;
pub(crate) mod pki;
pub(crate) mod revoke;
pub(crate) mod run;
pub(crate) mod trust;
pub(crate) mod user;
pub(crate) mod validate;
