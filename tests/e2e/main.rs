//! The real binary against a real control plane. Each test has a cluster of its own.

mod accounts;
mod approve;
mod attestation;
mod chart;
mod check;
mod connecting;
mod deployed;
mod differential;
mod discovery;
mod doctor;
mod election;
mod enrollment;
mod examples;
mod faults;
mod identities;
mod init;
mod join;
mod kubelet;
mod many_accounts;
mod metrics;
mod odd_objects;
mod pki;
mod records;
mod recovery;
mod released;
mod revocation_list;
mod revoke;
mod run;
mod sdk;
mod setting;
mod stalls;
mod tools;
mod trust;
mod usage;
mod users;

const ISSUED: &str = "Issued AutoApproved";
