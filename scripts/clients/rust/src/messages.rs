//! Converts messages between the protocol's form and the client's.

use std::collections::HashMap;
use std::mem::take;

use rocketmq::error::ClientError;
use rocketmq::model::message::{Message, MessageBuilder, MessageView};
use serde_json::{json, Value};

use crate::exchange::Outgoing;

/// Builds a message the usual way, in which the client generates its id.
pub fn build(mut from: Outgoing) -> Result<impl Message, ClientError> {
    let mut message = MessageBuilder::builder()
        .set_topic(from.take_topic())
        .set_body(from.take_body())
        .set_keys(from.take_keys())
        .set_properties(from.take_properties());
    if let Some(tag) = from.take_tag() {
        message = message.set_tag(tag);
    }
    if let Some(group) = from.take_message_group() {
        message = message.set_message_group(group);
    }
    if let Some(due) = from.take_delivery_timestamp() {
        message = message.set_delivery_timestamp(due);
    }
    if from.transactional {
        message = message.enable_transaction();
    }
    message.build()
}

/// The builder cannot set an id. So an idempotent send, retried under one id, needs its own message
/// type.
impl Message for Outgoing {
    fn take_message_id(&mut self) -> String {
        self.id.clone().unwrap_or_default()
    }

    // The client takes this more than once.
    fn take_topic(&mut self) -> String {
        self.topic.clone()
    }

    fn take_body(&mut self) -> Vec<u8> {
        take(&mut self.body).into_bytes()
    }

    fn take_tag(&mut self) -> Option<String> {
        self.tag.take()
    }

    fn take_keys(&mut self) -> Vec<String> {
        take(&mut self.keys)
    }

    fn take_properties(&mut self) -> HashMap<String, String> {
        take(&mut self.properties)
    }

    fn take_message_group(&mut self) -> Option<String> {
        self.message_group.take()
    }

    fn take_delivery_timestamp(&mut self) -> Option<i64> {
        self.due.map(|due| due / 1000)
    }

    fn transaction_enabled(&mut self) -> bool {
        self.transactional
    }
}

pub fn describe(view: &MessageView) -> Value {
    json!({
        "id": view.message_id(),
        "topic": view.topic(),
        "body": String::from_utf8_lossy(view.body()),
        "tag": view.tag(),
        "keys": view.keys(),
        "properties": view.properties(),
        "messageGroup": view.message_group(),
        "due": view.delivery_timestamp().map(|seconds| seconds * 1000),
        "attempt": view.delivery_attempt(),
    })
}
