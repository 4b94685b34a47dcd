package ferry;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.Optional;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Drives rocketmq-client. It is compiled for each version, with that version's Release. */
final class Driver extends Exchange {
    public static void main(String[] args) throws IOException {
        new Driver().serve();
    }

    @Override
    protected Client open(Request request) throws Exception {
        return switch (request.kind()) {
            case "producer" -> new Sender(producer(request));
            case "push" -> push(request);
            case "pull" -> pull(request);
            case "manual" -> Pullers.manual(request);
            default -> throw new IllegalArgumentException("no client of kind " + request.kind());
        };
    }

    private DefaultMQProducer producer(Request request) throws MQClientException {
        DefaultMQProducer producer = Release.withCodec(request.codec(), () -> request.transactional()
            ? transactional(request)
            : new DefaultMQProducer(request.group(), Settings.signer(request), request.trace(), null));
        Settings.apply(producer, request);
        if (request.latencyFaults()) {
            producer.setSendLatencyFaultEnable(true);
        }
        producer.start();
        return producer;
    }

    private DefaultMQProducer transactional(Request request) {
        var producer = new TransactionMQProducer(request.group(), Settings.signer(request));
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object decision) {
                return state((String) decision);
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return state(ask(request, Messages.describe(message)));
            }
        });
        return producer;
    }

    private static LocalTransactionState state(String decision) {
        return switch (decision) {
            case "commit" -> LocalTransactionState.COMMIT_MESSAGE;
            case "rollback" -> LocalTransactionState.ROLLBACK_MESSAGE;
            default -> LocalTransactionState.UNKNOW;
        };
    }

    private Client push(Request request) throws MQClientException {
        var consumer = new DefaultMQPushConsumer(
            request.group(), Settings.signer(request), new AllocateMessageQueueAveragely(), request.trace(), null);
        Settings.apply(consumer, request);
        Settings.start(request).ifPresent(consumer::setConsumeFromWhere);
        Optional.ofNullable(request.timestamp()).ifPresent(consumer::setConsumeTimestamp);
        Optional.ofNullable(request.maxReconsumes()).ifPresent(consumer::setMaxReconsumeTimes);
        if (request.broadcast()) {
            Release.setBroadcasting(consumer);
        }
        if (request.pop()) {
            Release.setPop(consumer);
        }
        consumer.subscribe(request.topic(), Settings.selector(request));

        DefaultMQProducer replier = request.replies() ? producer(request) : null;
        if (request.orderly()) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) ->
                consume(request, messages.get(0), replier)
                    ? ConsumeOrderlyStatus.SUCCESS : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                context.setDelayLevelWhenNextConsume(request.retryLevel());
                return consume(request, messages.get(0), replier)
                    ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
            });
        }
        consumer.start();
        return Client.closedBy(() -> {
            consumer.shutdown();
            Optional.ofNullable(replier).ifPresent(DefaultMQProducer::shutdown);
        });
    }

    private boolean consume(Request request, MessageExt message, DefaultMQProducer replier) {
        String answer = ask(request, Messages.describe(message));
        if (replier == null) {
            return answer.equals("success");
        }
        try {
            replier.send(MessageUtil.createReplyMessage(message, answer.getBytes(UTF_8)));
        } catch (Exception error) {
            error.printStackTrace();
        }
        return true;
    }

    private static Client pull(Request request) throws MQClientException {
        var consumer = new DefaultLitePullConsumer(request.group(), Settings.signer(request));
        Settings.apply(consumer, request);
        Settings.start(request).ifPresent(consumer::setConsumeFromWhere);
        Optional.ofNullable(request.timestamp()).ifPresent(consumer::setConsumeTimestamp);
        consumer.setAutoCommit(false);
        if (!request.assign()) {
            consumer.subscribe(request.topic(), Settings.selector(request));
        }
        consumer.start();
        if (request.assign()) {
            consumer.assign(consumer.fetchMessageQueues(request.topic()));
        }
        return Pullers.lite(consumer, () -> consumer.poll(Pullers.POLL_MS), consumer::shutdown);
    }
}
