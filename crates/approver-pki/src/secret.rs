//! A Secret that one custom resource owns. No other Secret is ever written.

use approver_core::cluster;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::context::Context;

/// Holds what the controller must remember about the Secret's content, and so changes with it.
const RECORD: &str = "kube-approver.io/record";

pub(crate) struct OwnedSecret {
    context: Context,
    api: Api<Secret>,
    secret: Secret,
}

impl OwnedSecret {
    /// Reads the Secret, or prepares a new one of `type_` with these empty keys.
    pub(crate) async fn open(
        context: &Context,
        owner: &impl Resource<DynamicType = ()>,
        name: &str,
        type_: &str,
        keys: &[&str],
    ) -> Result<Self, Error> {
        let api = Api::<Secret>::namespaced(context.client.clone(), &owner.namespace().unwrap_or_default());
        let is_owned = |secret: &Secret| {
            secret.owner_references().iter().any(|reference| Some(&reference.uid) == owner.meta().uid.as_ref())
        };
        let secret = match cluster::call("read the Secret", api.get_opt(name)).await? {
            Some(secret) if is_owned(&secret) => secret,
            Some(_) => {
                let message = format!(
                    "the Secret {name} exists and is not this object's; delete it, or choose another secretName"
                );
                return Err(Error::refusal("SecretNotOwned", message));
            }
            None => Secret {
                metadata: ObjectMeta {
                    name: Some(name.to_owned()),
                    owner_references: owner.controller_owner_ref(&()).map(|reference| vec![reference]),
                    ..Default::default()
                },
                type_: Some(type_.to_owned()),
                data: Some(keys.iter().map(|&key| (key.to_owned(), ByteString::default())).collect()),
                ..Default::default()
            },
        };
        Ok(Self { context: context.clone(), api, secret })
    }

    pub(crate) fn get(&self, key: &str) -> Option<&[u8]> {
        Some(self.secret.data.as_ref()?.get(key)?.0.as_slice()).filter(|value| !value.is_empty())
    }

    pub(crate) fn set(&mut self, key: &str, value: impl Into<Vec<u8>>) {
        self.secret.data.get_or_insert_default().insert(key.to_owned(), ByteString(value.into()));
    }

    pub(crate) fn remove(&mut self, key: &str) {
        self.secret.data.get_or_insert_default().remove(key);
    }

    pub(crate) fn record<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.secret.annotations().get(RECORD)?).ok()
    }

    pub(crate) fn set_record(&mut self, record: &impl Serialize) {
        self.secret.annotations_mut().insert(RECORD.to_owned(), serde_json::json!(record).to_string());
    }

    /// One write, which fails if anyone else has written since the Secret was read.
    pub(crate) async fn save(&mut self) -> Result<(), Error> {
        self.context.check_leading()?;
        let (params, name) = (PostParams::default(), self.secret.name_any());
        self.secret = match self.secret.metadata.uid {
            Some(_) => cluster::call("write the Secret", self.api.replace(&name, &params, &self.secret)).await?,
            None => cluster::call("create the Secret", self.api.create(&params, &self.secret)).await?,
        };
        Ok(())
    }
}
