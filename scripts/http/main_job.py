"""Sends two delayed messages, cancels one, and receives and acks the other, through a generated client."""

import sys

from ferry_client import Client
from ferry_client.api.consuming import ack, receive
from ferry_client.api.groups import get_group
from ferry_client.api.messages import send
from ferry_client.api.timers import cancel_timer, list_timers
from ferry_client.models import (
    AckRequestBody,
    AckResults,
    Cancelled,
    Error,
    GroupDetail,
    LeasedMessages,
    NewMessage,
    Receipt,
    ReceiveRequestBody,
    TimerChoice,
    TimerList,
)


def main(client: Client) -> None:
    unpaid = NewMessage(body="order 42 is unpaid", key="order-42", delay="1s")
    sent = send.sync("unpaid", client=client, body=unpaid, idempotency_key="42")
    assert isinstance(sent, Receipt) and not sent.duplicate, sent
    again = send.sync("unpaid", client=client, body=unpaid, idempotency_key="42")
    assert isinstance(again, Receipt) and again.duplicate and again.message_id == sent.message_id, again

    later = send.sync("unpaid", client=client, body=[NewMessage(body={"order": 41}, key="order-41", delay="30m")])
    assert isinstance(later, list) and len(later) == 1, later
    cancelled = cancel_timer.sync("unpaid", client=client, body=TimerChoice(key="order-41"))
    assert isinstance(cancelled, Cancelled) and cancelled.message_id == later[0].message_id, cancelled
    refused = cancel_timer.sync("unpaid", client=client, body=TimerChoice(key="order-40"))
    assert isinstance(refused, Error) and refused.code == "NOT_PENDING", refused

    got = receive.sync("dunning", client=client, body=ReceiveRequestBody(topic="unpaid", count=10, wait="60s"))
    assert isinstance(got, LeasedMessages), got
    (message,) = got.messages
    assert message.body == unpaid.body and isinstance(sent.due, str) and message.visible_at >= sent.due, message
    acked = ack.sync("dunning", client=client, body=AckRequestBody(topic="unpaid", handles=[message.handle]))
    assert isinstance(acked, AckResults) and [result.acked for result in acked.results] == [True], acked

    timers = list_timers.sync("unpaid", client=client)
    assert isinstance(timers, TimerList) and timers.timers == [], timers
    group = get_group.sync("dunning", client=client)
    assert isinstance(group, GroupDetail) and group.backlog == 0, group


if __name__ == "__main__":
    main(Client(base_url=sys.argv[1]))
