package stream;

import java.io.PrintStream;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.stream.function.StreamBridge;
import org.springframework.context.annotation.Bean;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** A Spring Cloud Stream application that sends to its own bindings, and prints what they get. */
@SpringBootApplication
class Application {
    private static final int STEPS = 12;
    private static final int ACCOUNTS = 3;
    private static final PrintStream OUTPUT = System.out;

    private final Set<String> failed = ConcurrentHashMap.newKeySet();

    public static void main(String[] args) {
        // Libraries print too.
        System.setOut(System.err);
        var bridge = SpringApplication.run(Application.class, args).getBean(StreamBridge.class);
        bridge.send("orders-out-0", order("plain", "paid").build());
        bridge.send("orders-out-0", order("filtered", "draft").build());
        bridge.send("orders-out-0", order("delayed", "paid").setHeader("DELAY", 1).build());
        bridge.send("orders-out-0", order("retried", "paid").build());
        for (int step = 0; step < STEPS; step++) {
            bridge.send("ledger-out-0", MessageBuilder.withPayload("" + step).setHeader("account", step % ACCOUNTS).build());
        }
    }

    private static MessageBuilder<String> order(String body, String tag) {
        return MessageBuilder.withPayload(body).setHeader("TAGS", tag).setHeader("region", "eu");
    }

    @Bean
    Consumer<Message<String>> orders() {
        return message -> {
            if (message.getPayload().equals("retried") && failed.add(message.getPayload())) {
                throw new IllegalStateException("the first delivery fails");
            }
            OUTPUT.println("orders " + message.getPayload() + " " + message.getHeaders().get("region"));
        };
    }

    @Bean
    MessageQueueSelector byAccount() {
        return (queues, message, headers) -> queues.get(Integer.parseInt(message.getProperty("account")) % queues.size());
    }

    @Bean
    Consumer<Message<String>> ledger() {
        return message -> OUTPUT.println("ledger " + message.getHeaders().get("account") + " " + message.getPayload());
    }
}
