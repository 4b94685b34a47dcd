"""Drives the Python client for the tests. lib/driver.js describes the protocol."""

import asyncio
import itertools
import json
import os
import sys
import threading
from concurrent.futures import Future, wait
from typing import Any, TypeAlias

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    LitePushConsumer,
    LiteSimpleConsumer,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
    Transaction,
    TransactionChecker,
    TransactionResolution,
)
from rocketmq.grpc_protocol import FilterType
from rocketmq.v5.client.connection import RpcClient

Line = dict[str, Any]
Client: TypeAlias = Producer | SimpleConsumer | PushConsumer

clients: dict[int, Client] = {}
transactions: dict[str, Transaction] = {}
received: dict[int, Message] = {}
questions: dict[int, Future[str]] = {}
numbers = itertools.count()
output = threading.Lock()


def write(line: Line) -> None:
    with output:
        print(json.dumps(line), flush=True)


def describe(message: Message) -> Line:
    if message.corrupted:
        raise ValueError(f"{message.message_id} does not match its digest")
    return {
        "id": message.message_id,
        "topic": message.topic,
        "body": message.body.decode(),
        "tag": message.tag,
        "keys": list(message.keys),
        "properties": message.properties,
        "messageGroup": message.message_group,
        "liteTopic": message.lite_topic,
        "priority": message.priority,
        "due": message.delivery_timestamp,
        "attempt": message.delivery_attempt,
    }


class Asker(MessageListener, TransactionChecker):
    """Leaves a client's decisions to the test."""

    def __init__(self, client: int) -> None:
        self.client = client

    def consume(self, message: Message) -> ConsumeResult:
        return ConsumeResult.SUCCESS if self.ask(message) == "success" else ConsumeResult.FAILURE

    def check(self, message: Message) -> TransactionResolution:
        decisions = {"commit": TransactionResolution.COMMIT, "rollback": TransactionResolution.ROLLBACK}
        return decisions.get(self.ask(message), TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED)

    def ask(self, message: Message) -> str:
        question = next(numbers)
        answer = questions[question] = Future()
        write({"question": question, "client": self.client, "message": describe(message)})
        return answer.result()


def make(request: Line) -> Client:
    timeout = {"request_timeout": request["timeout"] // 1000} if "timeout" in request else {}
    tls = {"tls_enable": request["tls"]} if "tls" in request else {}
    credentials = Credentials(request["accessKey"], request["secret"]) if "accessKey" in request else Credentials()
    config = ClientConfiguration(request["endpoints"], credentials, request.get("namespace", ""), **timeout)
    topic, group, asker = request["topic"], request.get("group"), Asker(request["client"])
    if "sql" in request:
        subscription = {topic: FilterExpression(request["sql"], FilterType.SQL)}
    else:
        subscription = {topic: FilterExpression(request.get("tags", "*"))}
    match request["kind"]:
        case "producer":
            return Producer(config, [topic], asker, **tls)
        case "simple":
            return SimpleConsumer(config, group, subscription, await_duration=1, **tls)
        case "push":
            return PushConsumer(config, group, asker, subscription, **tls)
        case "lite-simple":
            return LiteSimpleConsumer(topic, config, group, await_duration=1, **tls)
        case "lite-push":
            return LitePushConsumer(config, group, topic, asker, **tls)
    raise ValueError(f"no client of kind {request['kind']}")


def preempt(client: Client) -> None:
    """Has each route arrive before the thread that asked goes on, as on a busy machine."""
    ask = client.rpc_client.query_topic_route_async

    def ask_and_stall(*args: object, **options: object) -> Future[object]:
        route: Future[object] = ask(*args, **options)
        wait([route])
        return route

    client.rpc_client.query_topic_route_async = ask_and_stall


def send(producer: Producer, request: Line) -> Line:
    message = Message()
    message.topic = request["topic"]
    message.body = request["body"].encode()
    fields = {"tag": "tag", "messageGroup": "message_group", "liteTopic": "lite_topic", "priority": "priority"}
    for field, attribute in fields.items():
        if field in request:
            setattr(message, attribute, request[field])
    if "due" in request:
        message.delivery_timestamp = request["due"] // 1000
    for key in request.get("keys", []):
        message.keys = key  # This adds one.
    for name, value in request.get("properties", {}).items():
        message.add_property(name, value)
    transaction = producer.begin_transaction() if request.get("transactional") else None
    receipt = producer.send(message, transaction)
    if transaction:
        transactions[receipt.message_id] = transaction
    return {"id": receipt.message_id, "handle": receipt.recall_handle}


def keep(message: Message) -> Line:
    receipt = next(numbers)
    received[receipt] = message
    return {**describe(message), "receipt": receipt}


def run(request: Line) -> object:
    if request["op"] == "open":
        clients[request["client"]] = make(request)
    client = clients[request["client"]]
    # If a route arrives early, the client opens its Telemetry stream on this thread, which needs an
    # event loop.
    asyncio.set_event_loop(RpcClient.get_channel_io_loop())
    match request["op"]:
        case "open":
            if request.get("preempted"):
                preempt(client)
            client.startup()
            # Only a push consumer waits for the broker's settings. Without them the lite quota is 0.
            if not request.get("skipSettings"):
                client._init_settings_event.wait()
        case "close":
            client.shutdown()
        case "send":
            return send(client, request)
        case "commit":
            transactions[request["id"]].commit()
        case "rollback":
            transactions[request["id"]].rollback()
        case "recall":
            return client.recall_message(request["topic"], request["handle"])
        case "receive":
            return [keep(message) for message in client.receive(request["count"], request["invisible"] // 1000)]
        case "ack":
            client.ack(received[request["receipt"]])
        case "change":
            client.change_invisible_duration(received[request["receipt"]], request["invisible"] // 1000)
        case "subscribe":
            client.subscribe_lite(request["liteTopic"])
        case "unsubscribe":
            client.unsubscribe_lite(request["liteTopic"])
        case op:
            raise ValueError(f"no op {op}")
    return None


def reply(request: Line) -> None:
    try:
        write({"call": request["call"], "result": run(request)})
    except Exception as error:
        write({"call": request["call"], "error": f"{type(error).__name__}: {error}"})


def main() -> None:
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "question" in request:
            questions.pop(request["question"]).set_result(request["answer"])
        else:
            threading.Thread(target=reply, args=[request]).start()
    # A plain exit would wait for the clients' threads.
    os._exit(0)


if __name__ == "__main__":
    main()
