//! Reads a file's descriptor. `prost-reflect` knows only proto2 and proto3, so a file of an edition is rewritten as
//! the one of those that has the same messages on the wire and in JSON.

use prost::Message;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
};

/// Values of `google.protobuf.FeatureSet`.
const IMPLICIT_PRESENCE: i32 = 2;
const DELIMITED_ENCODING: i32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum DecodeFileError {
    #[error(transparent)]
    Malformed(#[from] prost::DecodeError),
    #[error("{file} has the unknown syntax {syntax:?}")]
    UnknownSyntax { file: String, syntax: String },
}

pub fn decode_file(bytes: &[u8]) -> Result<FileDescriptorProto, DecodeFileError> {
    let mut file = FileDescriptorProto::decode(bytes)?;
    match file.syntax() {
        "" => file.syntax = None,
        "proto2" | "proto3" => {}
        "editions" => {
            let features = FileFeatures::decode(bytes)?;
            let defaults = features.options.and_then(|options| options.features).unwrap_or_default();
            rewrite_messages(&mut file.message_type, &features.messages, defaults);
            // Only proto3 has implicit presence, and only proto2 an enum that does not begin with 0.
            let needs_proto2 = has_enum_without_zero(&file.enum_type, &file.message_type);
            file.syntax = Some(if needs_proto2 { "proto2" } else { "proto3" }.to_owned());
        }
        other => {
            return Err(DecodeFileError::UnknownSyntax {
                file: file.name().to_owned(),
                syntax: other.to_owned(),
            });
        }
    }
    Ok(file)
}

fn rewrite_messages(messages: &mut [DescriptorProto], features: &[MessageFeatures], defaults: Features) {
    for (message, features) in messages.iter_mut().zip(features).filter(|(message, _)| !is_map_entry(message))
    {
        let maps = message.nested_type.iter().filter(|nested| is_map_entry(nested));
        let maps: Vec<_> = maps.map(|entry| format!(".{}.{}", message.name(), entry.name())).collect();
        for (field, own) in message.field.iter_mut().zip(&features.fields) {
            if !maps.iter().any(|entry| field.type_name().ends_with(entry)) {
                rewrite_field(
                    field,
                    own.options.and_then(|options| options.features).unwrap_or_default(),
                    defaults,
                );
            }
        }
        rewrite_messages(&mut message.nested_type, &features.nested, defaults);
    }
}

fn has_enum_without_zero(enums: &[EnumDescriptorProto], messages: &[DescriptorProto]) -> bool {
    enums.iter().any(|choices| choices.value.first().is_some_and(|first| first.number() != 0))
        || messages.iter().any(|message| has_enum_without_zero(&message.enum_type, &message.nested_type))
}

fn is_map_entry(message: &DescriptorProto) -> bool {
    message.options.as_ref().is_some_and(|options| options.map_entry())
}

fn rewrite_field(field: &mut FieldDescriptorProto, own: Features, defaults: Features) {
    if field.label() != Label::Repeated
        && own.field_presence.or(defaults.field_presence) != Some(IMPLICIT_PRESENCE)
    {
        field.proto3_optional = Some(true);
    }
    if field.r#type() == Type::Message
        && own.message_encoding.or(defaults.message_encoding) == Some(DELIMITED_ENCODING)
    {
        field.set_type(Type::Group);
    }
}

// The parts of `descriptor.proto` that lead to features, which `prost-types` drops.

#[derive(Message)]
struct FileFeatures {
    #[prost(message, repeated, tag = "4")]
    messages: Vec<MessageFeatures>,
    #[prost(message, optional, tag = "8")]
    options: Option<FileOptions>,
}

#[derive(Message)]
struct FileOptions {
    #[prost(message, optional, tag = "50")]
    features: Option<Features>,
}

#[derive(Message)]
struct MessageFeatures {
    #[prost(message, repeated, tag = "2")]
    fields: Vec<FieldFeatures>,
    #[prost(message, repeated, tag = "3")]
    nested: Vec<MessageFeatures>,
}

#[derive(Message)]
struct FieldFeatures {
    #[prost(message, optional, tag = "8")]
    options: Option<FieldOptions>,
}

#[derive(Clone, Copy, Message)]
struct FieldOptions {
    #[prost(message, optional, tag = "21")]
    features: Option<Features>,
}

#[derive(Clone, Copy, Message)]
struct Features {
    #[prost(int32, optional, tag = "1")]
    field_presence: Option<i32>,
    #[prost(int32, optional, tag = "5")]
    message_encoding: Option<i32>,
}
