//! A server's messages to and from JSON. An `Any` may hold a type that no service imports, which is then asked for.

use std::collections::BTreeSet;

use bytes::Bytes;
use hivemesh_addon_sdk::Json;
use parking_lot::Mutex;
use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, MessageDescriptor, ReflectMessage, SerializeOptions, Value,
};

use super::reflection::Reflection;
use crate::private::nonce;

const ANY: &str = "google.protobuf.Any";
/// The limit applies to each message by itself.
const MAX_LOOKUPS: usize = 16;
/// How deeply messages may nest. The decoder's own limit starts again inside each `Any`.
const MAX_DEPTH_OF_ANY: usize = 64;

pub struct Codec {
    pool: Mutex<DescriptorPool>,
    reflection: Option<Reflection>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadAnswerError {
    #[error(transparent)]
    Decode(#[from] prost::DecodeError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl Codec {
    pub fn new(pool: DescriptorPool, reflection: Option<Reflection>) -> Self {
        Self { pool: pool.into(), reflection }
    }

    pub async fn encode(
        &self,
        message: &MessageDescriptor,
        json: &Json,
    ) -> serde_json::Result<DynamicMessage> {
        let attempt = |message| {
            DynamicMessage::deserialize(message, &mut serde_json::Deserializer::from_slice(json.as_bytes()))
        };
        if let Ok(encoded) = attempt(message.clone()) {
            return Ok(encoded);
        }
        let mut names = BTreeSet::new();
        add_named_types(&json.parse()?, &mut names);
        for name in names.iter().take(MAX_LOOKUPS) {
            self.learn(name).await;
        }
        attempt(self.current(message))
    }

    /// An `Any` whose type cannot be found has its bytes under `value`, in base64.
    pub async fn decode(&self, message: &MessageDescriptor, bytes: Bytes) -> Result<Json, ReadAnswerError> {
        let mut asked = BTreeSet::new();
        loop {
            let mut decoded = DynamicMessage::decode(self.current(message), bytes.clone())?;
            let mut unknown = UnknownTypes::default();
            unknown.wrap_in(&mut decoded, 0);
            let next = unknown.names.difference(&asked).next().filter(|_| asked.len() < MAX_LOOKUPS).cloned();
            let Some(name) = next else {
                let json = to_json(&decoded)?;
                let Some(marker) = unknown.marker else { return Ok(json) };
                return Ok(Json::from_text(json.to_string().replace(&marker, ""))?);
            };
            self.learn(&name).await;
            asked.insert(name);
        }
    }

    /// The same message in the pool that has all that was learned.
    fn current(&self, message: &MessageDescriptor) -> MessageDescriptor {
        self.pool.lock().get_message_by_name(message.full_name()).unwrap_or_else(|| message.clone())
    }

    async fn learn(&self, name: &str) {
        let mut pool = self.pool.lock().clone();
        if let Some(reflection) = &self.reflection
            && pool.get_message_by_name(name).is_none()
            && reflection.add(name, &mut pool).await.is_ok()
        {
            // Another call may have learned other types meanwhile.
            self.pool.lock().add_file_descriptor_protos(pool.file_descriptor_protos().cloned()).ok();
        }
    }
}

/// Fields at their defaults are written out: to a reader, a missing count is not a count of 0.
fn to_json(message: &DynamicMessage) -> serde_json::Result<Json> {
    let mut text = Vec::new();
    let options = SerializeOptions::new().skip_default_fields(false);
    message.serialize_with_options(&mut serde_json::Serializer::new(&mut text), &options)?;
    Json::from_text(text)
}

fn type_name(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or_default()
}

fn add_named_types(json: &serde_json::Value, names: &mut BTreeSet<String>) {
    names.extend(json["@type"].as_str().map(|url| type_name(url).to_owned()));
    let members = json.as_object().into_iter().flat_map(|members| members.values());
    members.chain(json.as_array().into_iter().flatten()).for_each(|inner| add_named_types(inner, names));
}

/// Makes each `Any` of an unknown type hold a `BytesValue` with its bytes, which has a form in JSON.
#[derive(Default)]
struct UnknownTypes {
    names: BTreeSet<String>,
    /// What is appended to the type's URL, to be cut from the JSON again.
    marker: Option<String>,
}

impl UnknownTypes {
    fn wrap_in(&mut self, message: &mut DynamicMessage, depth: usize) {
        if message.descriptor().full_name() == ANY {
            return self.wrap(message, depth);
        }
        for (_, value) in message.fields_mut() {
            let inner: Vec<_> = match value {
                Value::List(items) => items.iter_mut().collect(),
                Value::Map(entries) => entries.values_mut().collect(),
                single => vec![single],
            };
            for inner in inner.into_iter().filter_map(Value::as_message_mut) {
                self.wrap_in(inner, depth + 1);
            }
        }
    }

    fn wrap(&mut self, any: &mut DynamicMessage, depth: usize) {
        let Ok(prost_reflect::prost_types::Any { type_url, value }) = any.transcode_to() else { return };
        let known = any.descriptor().parent_pool().get_message_by_name(type_name(&type_url));
        if known.is_none() {
            self.names.insert(type_name(&type_url).to_owned());
        }
        let known = known.filter(|_| depth < MAX_DEPTH_OF_ANY && type_url.contains('/'));
        let bytes = match known.map(|known| DynamicMessage::decode(known, &value[..])) {
            Some(Ok(mut payload)) => {
                self.wrap_in(&mut payload, depth + 1);
                payload.encode_to_vec()
            }
            _ => {
                let marker =
                    self.marker.get_or_insert_with(|| format!("{:032x}/google.protobuf.BytesValue", nonce()));
                any.set_field_by_name("type_url", Value::String(type_url + marker));
                value.encode_to_vec()
            }
        };
        any.set_field_by_name("value", Value::Bytes(bytes.into()));
    }
}
