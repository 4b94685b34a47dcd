//! The lines that pass between the test and this driver.

use std::collections::HashMap;
use std::sync::{mpsc, Mutex};

use serde::Deserialize;
use serde_json::{json, Value};

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Line {
    Answer {
        question: usize,
        answer: String,
    },
    Call {
        call: u64,
        client: u64,
        #[serde(flatten)]
        op: Box<Op>,
    },
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Op {
    Open(Options),
    Close,
    Send(Outgoing),
    Commit { id: String },
    Rollback { id: String },
    Receive { count: i32, invisible: u64 },
    Ack { receipt: usize },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    pub kind: String,
    pub endpoints: String,
    pub topic: String,
    pub group: Option<String>,
    pub tags: Option<String>,
    pub sql: Option<String>,
    pub timeout: Option<u64>,
    pub tls: Option<bool>,
    pub access_key: Option<String>,
    pub secret: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outgoing {
    pub id: Option<String>,
    pub topic: String,
    pub body: String,
    pub tag: Option<String>,
    #[serde(default)]
    pub keys: Vec<String>,
    #[serde(default)]
    pub properties: HashMap<String, String>,
    pub message_group: Option<String>,
    pub due: Option<i64>,
    #[serde(default)]
    pub transactional: bool,
}

pub fn write(line: &Value) {
    println!("{line}");
}

/// The questions put to the test so far.
#[derive(Default)]
pub struct Exchange {
    questions: Mutex<Vec<mpsc::Sender<String>>>,
}

impl Exchange {
    /// Blocks until the test has answered.
    pub fn ask(&self, client: u64, message: Value) -> String {
        let (sender, answer) = mpsc::channel();
        let question = {
            let mut questions = self.questions.lock().unwrap();
            questions.push(sender);
            questions.len() - 1
        };
        write(&json!({ "question": question, "client": client, "message": message }));
        answer.recv().unwrap()
    }

    pub fn answer(&self, question: usize, answer: String) {
        self.questions.lock().unwrap()[question].send(answer).unwrap();
    }
}
