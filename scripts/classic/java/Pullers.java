package ferry;

import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The ops of the pull consumers. */
public final class Pullers {
    public static final long POLL_MS = 500;
    private static final int BATCH = 32;

    private Pullers() {
    }

    public static Client lite(DefaultLitePullConsumer consumer, Callable<List<MessageExt>> poll, Runnable close) {
        return request -> {
            switch (request.op()) {
                case "poll":
                    return Messages.describe(poll.call());
                case "seek":
                    consumer.seek(queue(request), request.offset());
                    return null;
                case "commit":
                    consumer.commit(Set.copyOf(consumer.fetchMessageQueues(request.topic())), true);
                    return null;
                case "committed":
                    return consumer.committed(queue(request));
                default:
                    return Client.closedBy(close).call(request);
            }
        };
    }

    /** The pull consumer that the lite one replaced, which older connectors still use. */
    @SuppressWarnings("deprecation")
    static Client manual(Request opening) throws Exception {
        var consumer = new org.apache.rocketmq.client.consumer.DefaultMQPullConsumer(
            opening.group(), Settings.signer(opening));
        Settings.apply(consumer, opening);
        consumer.start();
        return request -> request.op().equals("pullFrom")
            ? Messages.describe(consumer.pull(queue(request), "*", request.offset(), BATCH).getMsgFoundList())
            : Client.closedBy(consumer::shutdown).call(request);
    }

    private static MessageQueue queue(Request request) {
        return new MessageQueue(request.topic(), request.broker(), request.queue());
    }
}
