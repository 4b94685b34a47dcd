//! The producers and simple consumers, which are all the kinds that the crate has.

use std::collections::HashMap;
use std::future::Future;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{bail, Context, Result};
use rocketmq::conf::{ClientOption, ProducerOption, SimpleConsumerOption};
use rocketmq::error::ClientError;
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::{Message, MessageView};
use rocketmq::model::transaction::{Transaction, TransactionResolution};
use rocketmq::{Producer, SimpleConsumer};
use serde_json::{json, Value};
use tokio::task::block_in_place;

use crate::exchange::{Exchange, Op, Options};
use crate::messages::{build, describe};

/// The poll time when a test sets its own timeouts. The client also uses it as the poll's deadline.
const POLL: Duration = Duration::from_secs(8);

enum Client {
    Producer(Producer),
    Simple(SimpleConsumer, String, FilterExpression),
}

type Ending = Pin<Box<dyn Future<Output = Result<(), ClientError>> + Send>>;
/// Commits or rolls back. The client's transaction type cannot be named, and either call consumes
/// it.
type Decider = Box<dyn FnOnce(bool) -> Ending + Send>;

pub struct Clients {
    exchange: Arc<Exchange>,
    open: Mutex<HashMap<u64, Arc<Client>>>,
    transactions: Mutex<HashMap<String, Decider>>,
    received: Mutex<Vec<Arc<MessageView>>>,
}

impl Clients {
    pub fn new(exchange: Arc<Exchange>) -> Self {
        Self { exchange, open: Mutex::default(), transactions: Mutex::default(), received: Mutex::default() }
    }

    pub async fn run(&self, number: u64, op: Op) -> Result<Value> {
        match op {
            Op::Open(options) => {
                let client = self.start(number, options).await?;
                self.open.lock().unwrap().insert(number, Arc::new(client));
            }
            Op::Close => {
                let client = self.open.lock().unwrap().remove(&number);
                match client.and_then(Arc::into_inner).context("the client is closed, or in a call")? {
                    Client::Producer(producer) => producer.shutdown().await?,
                    Client::Simple(consumer, ..) => consumer.shutdown().await?,
                }
            }
            Op::Commit { id } => self.decider(&id)?(true).await?,
            Op::Rollback { id } => self.decider(&id)?(false).await?,
            op => {
                let client = self.open.lock().unwrap().get(&number).cloned().context("the client is closed")?;
                return self.call(&client, op).await;
            }
        }
        Ok(Value::Null)
    }

    async fn call(&self, client: &Client, op: Op) -> Result<Value> {
        match (client, op) {
            (Client::Producer(producer), Op::Send(message)) if message.id.is_some() => self.send(producer, message).await,
            (Client::Producer(producer), Op::Send(message)) => self.send(producer, build(message)?).await,
            (Client::Simple(consumer, topic, filter), Op::Receive { count, invisible }) => {
                let views = match consumer.receive_with(topic, filter, count, Duration::from_millis(invisible)).await {
                    // Ferry ends an empty poll a second before its deadline, which a busy machine can miss.
                    Err(error) if error.to_string().contains("Timeout expired") => vec![],
                    outcome => outcome?,
                };
                Ok(views.into_iter().map(|view| self.keep(view)).collect())
            }
            (Client::Simple(consumer, ..), Op::Ack { receipt }) => {
                let view = self.received.lock().unwrap()[receipt].clone();
                consumer.ack(&*view).await?;
                Ok(Value::Null)
            }
            _ => bail!("this kind of client has no such op"),
        }
    }

    async fn start(&self, number: u64, options: Options) -> Result<Client> {
        let common = configure(&options);
        match options.kind.as_str() {
            "producer" => {
                let mut own = ProducerOption::default();
                own.set_topics(vec![options.topic]);
                let exchange = self.exchange.clone();
                let checker = move |_, view| match block_in_place(|| exchange.ask(number, describe(&view))).as_str() {
                    "commit" => TransactionResolution::COMMIT,
                    "rollback" => TransactionResolution::ROLLBACK,
                    _ => TransactionResolution::UNKNOWN,
                };
                let mut producer = Producer::new_transaction_producer(own, common, Box::new(checker))?;
                producer.start().await?;
                Ok(Client::Producer(producer))
            }
            "simple" => {
                let mut own = SimpleConsumerOption::default();
                own.set_consumer_group(options.group.context("no group")?);
                own.set_topics(vec![&options.topic]);
                let mut consumer = SimpleConsumer::new(own, common)?;
                consumer.start().await?;
                let filter = match options.sql {
                    Some(sql) => FilterExpression::new(FilterType::Sql, sql),
                    None => FilterExpression::new(FilterType::Tag, options.tags.as_deref().unwrap_or("*")),
                };
                Ok(Client::Simple(consumer, options.topic, filter))
            }
            kind => bail!("no client of kind {kind}"),
        }
    }

    async fn send(&self, producer: &Producer, mut message: impl Message + Send + 'static) -> Result<Value> {
        if !message.transaction_enabled() {
            return Ok(json!({ "id": producer.send(message).await?.message_id() }));
        }
        let transaction = producer.send_transaction_message(message).await?;
        let id = transaction.message_id().to_owned();
        let decider = move |commit| if commit { transaction.commit() } else { transaction.rollback() };
        self.transactions.lock().unwrap().insert(id.clone(), Box::new(decider));
        Ok(json!({ "id": id }))
    }

    fn decider(&self, id: &str) -> Result<Decider> {
        self.transactions.lock().unwrap().remove(id).context("the client ends a transaction only once")
    }

    fn keep(&self, view: MessageView) -> Value {
        let mut message = describe(&view);
        let mut received = self.received.lock().unwrap();
        message["receipt"] = received.len().into();
        received.push(Arc::new(view));
        message
    }
}

fn configure(options: &Options) -> ClientOption {
    let mut common = ClientOption::default();
    common.set_access_url(&options.endpoints);
    if let Some(timeout) = options.timeout {
        common.set_timeout(Duration::from_millis(timeout));
        common.set_long_polling_timeout(POLL);
    }
    if let Some(tls) = options.tls {
        common.set_enable_tls(tls);
    }
    if let (Some(key), Some(secret)) = (&options.access_key, &options.secret) {
        common.set_access_key(key);
        common.set_secret_key(secret);
    }
    common
}
