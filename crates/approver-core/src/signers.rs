//! Which of the two kubelet signers to serve.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;

/// The kubelet signers whose requests an [`Approver`](crate::Approver) judges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signers {
    /// Client and serving certificates.
    #[default]
    Both,
    /// Client certificates alone.
    Client,
    /// Serving certificates alone.
    Serving,
}

impl FromStr for Signers {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text {
            "both" => Ok(Self::Both),
            "client" => Ok(Self::Client),
            "serving" => Ok(Self::Serving),
            _ => Err(Invalid::new(text, "both, client or serving")),
        }
    }
}
