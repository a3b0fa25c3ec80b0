//! An instance of the stand-in, and the requests that its kubelet would file.

use std::net::Ipv4Addr;

use approver_aws::testing::bootstrap_by;
use approver_core::testing::Csr;
use jiff::{SignedDuration, Timestamp};

use super::{tag, tags};

/// The account that is the approver's own, here and in moto.
pub const ACCOUNT: &str = "123456789012";

/// What the stand-in says about one instance.
#[derive(Clone, Debug)]
pub struct Instance {
    /// Its id.
    pub id: String,
    /// Its private DNS name.
    pub name: String,
    /// Its primary private address.
    pub ip: String,
    /// Its EC2 state.
    pub state: &'static str,
    /// Its latest start.
    pub launched: Timestamp,
    /// Its first start, if it has been stopped since.
    pub first_launched: Option<Timestamp>,
    /// Its Auto Scaling group.
    pub group: Option<String>,
    /// Its lifecycle state there.
    pub lifecycle: &'static str,
    /// The path and name of its instance profile.
    pub profile: &'static str,
    /// Its tags.
    pub tags: Vec<(String, String)>,
    /// Whether it is hidden from callers that do not ask for managed resources.
    pub managed: bool,
    /// More XML for its `networkInterfaceSet`.
    pub more_interfaces: String,
}

impl Instance {
    /// The `n`th instance of the group `workers`.
    pub fn worker(n: u32) -> Self {
        let ip = format!("10.{}.{}.{}", n / 62_500, n / 250 % 250, 4 + n % 250);
        Self {
            id: format!("i-{:017x}", 0x0a00_0000_0000_0000_u64 + u64::from(n)),
            name: format!("ip-{}.ec2.internal", ip.replace('.', "-")),
            ip,
            state: "running",
            launched: Timestamp::now(),
            first_launched: None,
            group: Some("workers".to_owned()),
            lifecycle: "InService",
            profile: "nodes",
            tags: Vec::new(),
            managed: false,
            more_interfaces: String::new(),
        }
    }

    /// The `n`th instance with more interfaces, as for pods, and their addresses.
    pub fn with_pods(n: u32, interfaces: u32, each: u32) -> (Self, Vec<String>) {
        let address = |k: u32| Ipv4Addr::from((100 << 24) + n * interfaces * each + k).to_string();
        let addresses: Vec<String> = (0..interfaces * each).map(address).collect();
        let item = |ip: &String| {
            let name = format!("ip-{}.ec2.internal", ip.replace('.', "-"));
            tag("privateIpAddress", ip) + &tag("privateDnsName", name) + &tag("primary", false)
        };
        let interface = |own: &[String]| {
            tag("attachment", tag("status", "attached"))
                + &tag("privateIpAddressesSet", tags("item", own.iter().map(item)))
        };
        let more_interfaces = tags("item", addresses.chunks(each as usize).map(interface));
        (Self { more_interfaces, ..Self::worker(n) }, addresses)
    }

    /// Another instance, launched just now, that has taken this one's address and name.
    pub fn successor(&self) -> Self {
        // EC2 gives whole seconds.
        let launched = Timestamp::now() + SignedDuration::from_secs(1);
        Self { id: format!("i-{:017x}", fastrand::u64(..)), launched, first_launched: None, ..self.clone() }
    }

    /// The same instance in another group.
    #[must_use]
    pub fn in_group(self, group: &str) -> Self {
        Self { group: Some(group.to_owned()), ..self }
    }

    /// Its request for a first client certificate, with a per-instance token.
    pub fn bootstrap(&self) -> Csr {
        bootstrap_by(&self.id, &self.name)
    }

    /// Its request for a serving certificate.
    pub fn serving(&self) -> Csr {
        Csr::serving(&self.name, [&self.name, &self.ip])
    }
}
