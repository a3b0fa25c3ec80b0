//! The test that every source should have.

use approver_core::Unavailable;
use approver_core::testing::conformance::{Specimen, failures};

use crate::{Asset, Register};

#[tokio::test]
async fn the_register_conforms() {
    let specimens = [1, 2].map(|n| Specimen {
        id: format!("sn-{n}"),
        names: vec![format!("rack-{n}")],
        address: [192, 0, 2, n].into(),
        username: format!("system:bootstrap:rack0{n}"),
        groups: vec!["system:bootstrappers".to_owned()],
    });
    let asset = |it: &Specimen| Asset {
        name: it.names[0].clone(),
        serial: it.id.clone(),
        token_user: it.username.clone(),
        address: it.address,
    };
    let fake = |listed: Option<&[Specimen]>| {
        let assets = listed.map(|all| all.iter().map(asset).collect());
        Some(Register(assets.ok_or_else(|| Unavailable::new("it is down"))))
    };
    assert_eq!(failures(&specimens, fake).await, [""; 0]);
}
