//! Drives the Rust client for the tests. lib/driver.js describes the protocol.

mod clients;
mod exchange;
mod messages;

use std::sync::Arc;

use clients::Clients;
use exchange::{Exchange, Line};
use serde_json::json;
use tokio::runtime::Runtime;

fn main() -> anyhow::Result<()> {
    let runtime = Runtime::new()?;
    let exchange = Arc::new(Exchange::default());
    let clients = Arc::new(Clients::new(exchange.clone()));
    for line in std::io::stdin().lines() {
        match serde_json::from_str(&line?)? {
            Line::Answer { question, answer } => exchange.answer(question, answer),
            Line::Call { call, client, op } => {
                let clients = clients.clone();
                // A task of its own turns a panic of the client into an error.
                let work = runtime.spawn(async move { clients.run(client, *op).await });
                runtime.spawn(async move {
                    let outcome = work.await.unwrap_or_else(|panic| Err(panic.into()));
                    exchange::write(&match outcome {
                        Ok(result) => json!({ "call": call, "result": result }),
                        Err(error) => json!({ "call": call, "error": error.to_string() }),
                    });
                });
            }
        }
    }
    // Dropping the runtime would wait for the checkers.
    std::process::exit(0)
}
