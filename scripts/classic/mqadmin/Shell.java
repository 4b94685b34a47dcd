package ferry;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/**
 * Runs many of mqadmin's commands in one JVM. Each line in is a JSON list of arguments, and each line out is
 * what it printed.
 */
final class Shell {
    private Shell() {
    }

    public static void main(String[] args) throws IOException {
        hastenShutdowns(Thread.currentThread());
        var gson = new Gson();
        PrintStream answers = System.out;
        var lines = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            var printed = new ByteArrayOutputStream();
            System.setOut(new PrintStream(printed, true, UTF_8));
            System.setErr(System.out);
            String[] command = gson.fromJson(line, String[].class);
            if (command[0].equals("client")) {
                asClient(command[1], command[3]);
            } else {
                MQAdminStartup.main(command);
            }
            answers.println(gson.toJson(printed.toString(UTF_8)));
        }
        System.exit(0);
    }

    /** As each command ends, 5.x waits up to 3 s for an idle thread to see that it was stopped. This wakes that thread. */
    private static void hastenShutdowns(Thread commands) {
        Executors.newSingleThreadScheduledExecutor().scheduleWithFixedDelay(() -> {
            if (Arrays.stream(commands.getStackTrace()).anyMatch(frame -> frame.getClassName().endsWith(".ServiceThread"))) {
                Thread.getAllStackTraces().keySet().stream()
                    .filter(thread -> thread.getName().equals("NettyEventExecutor")).forEach(Thread::interrupt);
            }
        }, 0, 100, TimeUnit.MILLISECONDS);
    }

    /** Makes the administrative calls that an ordinary client has, on a new topic. */
    @SuppressWarnings("deprecation")
    private static void asClient(String topic, String nameServers) {
        var producer = new DefaultMQProducer("shell");
        producer.setNamesrvAddr(nameServers);
        try {
            producer.start();
            producer.getDefaultMQProducerImpl().createTopic(producer.getCreateTopicKey(), topic, 2);
            var queues = producer.fetchPublishMessageQueues(topic);
            var sent = producer.send(new Message(topic, "tag", "key", "body".getBytes(UTF_8)));
            var found = producer.queryMessage(topic, "key", 32, 0, Long.MAX_VALUE).getMessageList();
            var queue = sent.getMessageQueue();
            System.out.printf("queues=%d found=%d offsets=%d..%d earliest=%b",
                queues.size(), found.size(), producer.minOffset(queue),
                producer.maxOffset(queue), producer.earliestMsgStoreTime(queue) == found.get(0).getStoreTimestamp());
            var byUniqueKey = producer.getDefaultMQProducerImpl().queryMessageByUniqKey(topic, sent.getMsgId());
            System.out.printf(" unique=%s", new String(byUniqueKey.getBody(), UTF_8));
            System.out.printf(" view=%s", new String(producer.viewMessage(topic, sent.getOffsetMsgId()).getBody(), UTF_8));
        } catch (Exception error) {
            error.printStackTrace();
        } finally {
            producer.shutdown();
        }
    }
}
