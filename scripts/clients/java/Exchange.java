package ferry;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** A Java driver's side of the protocol that lib/driver.js describes. */
public abstract class Exchange {
    /** A line of input. Omitted fields are null. */
    public record Request(
        Integer call, String op, Integer client, Integer question, Object answer,
        String kind, String endpoints, String topic, String group, String tags, String sql, Long timeout,
        String namespace, Boolean tls, String accessKey, String secret,
        String body, String tag, String[] keys, Map<String, String> properties, String messageGroup, String liteTopic,
        Long due, Integer priority, boolean transactional,
        String id, String handle, Integer count, Long invisible, Integer receipt, String from, Long value) {
    }

    /** By message id. */
    protected final Map<String, Transaction> transactions = new ConcurrentHashMap<>();
    /** By receipt. */
    protected final Map<Integer, MessageView> received = new ConcurrentHashMap<>();

    private final Gson gson = new Gson();
    private final PrintStream output = new PrintStream(System.out, true, UTF_8);
    private final Map<Integer, CompletableFuture<Object>> questions = new ConcurrentHashMap<>();
    private final AtomicInteger numbers = new AtomicInteger();

    /** Does what a request asks, and returns its result or null. */
    protected abstract Object run(Request request) throws ClientException, IOException;

    /** Answers requests until the input ends, and then ends the process. */
    protected final void serve() throws IOException {
        // Keep all other output out of the protocol's stream.
        System.setOut(System.err);
        ExecutorService calls = Executors.newCachedThreadPool();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Request request = gson.fromJson(line, Request.class);
            if (request.question != null) {
                questions.remove(request.question).complete(request.answer);
            } else {
                calls.execute(() -> reply(request));
            }
        }
        // A plain exit would wait for the clients' threads.
        Runtime.getRuntime().halt(0);
    }

    private void reply(Request request) {
        var reply = new HashMap<String, Object>(Map.of("call", request.call));
        try {
            reply.put("result", run(request));
        } catch (ClientException | IOException | RuntimeException | LinkageError error) {
            error.printStackTrace();
            reply.put("error", explain(error));
        }
        output.println(gson.toJson(reply));
    }

    private static String explain(Throwable error) {
        return error + (error.getCause() == null ? "" : ", caused by " + explain(error.getCause()));
    }

    /** Describes what a receive gave, each message with a receipt by which to ack it. */
    protected final List<Map<String, Object>> keep(List<MessageView> views) {
        var messages = new ArrayList<Map<String, Object>>();
        for (MessageView view : views) {
            int receipt = numbers.getAndIncrement();
            received.put(receipt, view);
            Map<String, Object> message = describe(view);
            message.put("receipt", receipt);
            messages.add(message);
        }
        return messages;
    }

    /** Leaves a listener's decision to the test. */
    public final ConsumeResult consume(int client, MessageView view) {
        return resultOf(ask(client, view));
    }

    protected ConsumeResult resultOf(Object answer) {
        return "success".equals(answer) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    }

    /** Leaves a transaction checker's decision to the test. */
    public final TransactionResolution check(int client, MessageView view) {
        return switch ((String) ask(client, view)) {
            case "commit" -> TransactionResolution.COMMIT;
            case "rollback" -> TransactionResolution.ROLLBACK;
            default -> TransactionResolution.UNKNOWN;
        };
    }

    private Object ask(int client, MessageView view) {
        int question = numbers.getAndIncrement();
        var answer = new CompletableFuture<Object>();
        questions.put(question, answer);
        output.println(gson.toJson(Map.of("question", question, "client", client, "message", describe(view))));
        return answer.join();
    }

    protected Map<String, Object> describe(MessageView view) {
        var message = new HashMap<String, Object>(Map.of(
            "id", view.getMessageId().toString(), "topic", view.getTopic(), "attempt", view.getDeliveryAttempt(),
            "body", UTF_8.decode(view.getBody()).toString(), "keys", view.getKeys(), "properties", view.getProperties()));
        view.getTag().ifPresent(tag -> message.put("tag", tag));
        view.getMessageGroup().ifPresent(group -> message.put("messageGroup", group));
        view.getDeliveryTimestamp().ifPresent(due -> message.put("due", due));
        return message;
    }
}
