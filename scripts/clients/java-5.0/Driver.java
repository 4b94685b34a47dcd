import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.MessageView;

/** Works an older Java client's push consumer. lib/driver.js describes the exchange, of which it knows only open. */
final class Driver {
    /** A line of input. What it leaves out is null. */
    private record Request(
        Integer call, Integer client, Integer question, String answer, String endpoints, String topic, String group) {
    }

    private final Gson gson = new Gson();
    private final Map<Integer, CompletableFuture<String>> questions = new ConcurrentHashMap<>();
    private final AtomicInteger numbers = new AtomicInteger();

    public static void main(String[] args) throws IOException {
        new Driver().serve();
        // A plain exit would wait for the clients' threads.
        Runtime.getRuntime().halt(0);
    }

    private void serve() throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Request request = gson.fromJson(line, Request.class);
            if (request.question != null) {
                questions.remove(request.question).complete(request.answer);
            } else {
                System.out.println(gson.toJson(open(request)));
            }
        }
    }

    private Map<String, Object> open(Request request) {
        try {
            ClientServiceProvider.loadService().newPushConsumerBuilder()
                .setClientConfiguration(ClientConfiguration.newBuilder().setEndpoints(request.endpoints).build())
                .setConsumerGroup(request.group).setSubscriptionExpressions(Map.of(request.topic, FilterExpression.SUB_ALL))
                .setMessageListener(view -> consume(request.client, view)).build();
            return Map.of("call", request.call);
        } catch (ClientException | RuntimeException error) {
            return Map.of("call", request.call, "error", error.toString());
        }
    }

    private ConsumeResult consume(int client, MessageView view) {
        int question = numbers.getAndIncrement();
        var answer = new CompletableFuture<String>();
        questions.put(question, answer);
        System.out.println(gson.toJson(Map.of("question", question, "client", client, "message", Map.of(
            "id", view.getMessageId().toString(), "topic", view.getTopic(), "attempt", view.getDeliveryAttempt(),
            "body", UTF_8.decode(view.getBody()).toString()))));
        return "success".equals(answer.join()) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    }
}
