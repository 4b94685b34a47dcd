package ferry.spring;

import ferry.Exchange;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.core.RocketMQClientTemplate;
import org.apache.rocketmq.client.support.RocketMQHeaders;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** Drives Spring's v5 starter. Each client is a run of Application, with its own properties. */
public final class SpringDriver extends Exchange {
    private static final Map<String, String> PREFIXES = Map.of(
        "producer", "rocketmq.producer.", "simple", "rocketmq.simple-consumer.", "push", "rocketmq.push-consumer.");
    /** Every header also becomes a property, and no broker takes one named KEYS. */
    private static final String KEY = RocketMQHeaders.PREFIX + RocketMQHeaders.KEYS;

    private final Map<Integer, ConfigurableApplicationContext> applications = new ConcurrentHashMap<>();

    public static void main(String[] args) throws IOException {
        // Otherwise each application would reconfigure the logging that the others are using.
        System.setProperty("org.springframework.boot.logging.LoggingSystem", "none");
        new SpringDriver().serve();
    }

    @Override
    protected Object run(Request request) throws ClientException {
        switch (request.op()) {
            case "open" -> open(request);
            case "close" -> applications.get(request.client()).close();
            case "commit" -> transactions.get(request.id()).commit();
            case "rollback" -> transactions.get(request.id()).rollback();
            case "ack" -> template(request).ack(received.get(request.receipt()));
            case "change" -> template(request).getSimpleConsumer()
                .changeInvisibleDuration(received.get(request.receipt()), Duration.ofMillis(request.invisible()));
            case "send" -> {
                return Map.of("id", send(template(request), request).getMessageId().toString());
            }
            case "receive" -> {
                return keep(template(request).receive(request.count(), Duration.ofMillis(request.invisible())));
            }
            default -> throw new IllegalArgumentException("no op " + request.op());
        }
        return null;
    }

    private RocketMQClientTemplate template(Request request) {
        return applications.get(request.client()).getBean(RocketMQClientTemplate.class);
    }

    private void open(Request request) {
        var application = new SpringApplication(Application.class);
        application.addInitializers(context -> {
            context.getBeanFactory().registerSingleton("exchange", this);
            context.getBeanFactory().registerSingleton("opening", request);
        });
        applications.put(request.client(), application.run(arguments(request)));
        // The template starts a client at its first use. Until then a producer gets no transaction checks.
        if ("producer".equals(request.kind())) {
            template(request).getProducer();
        } else if ("simple".equals(request.kind())) {
            template(request).getSimpleConsumer();
        }
    }

    private static String[] arguments(Request request) {
        var properties = new HashMap<String, Object>();
        properties.put("endpoints", request.endpoints());
        properties.put("topic", request.topic());
        properties.put("namespace", request.namespace());
        properties.put("access-key", request.accessKey());
        properties.put("secret-key", request.secret());
        properties.put("ssl-enabled", request.tls());
        properties.put("request-timeout", request.timeout() == null ? null : request.timeout() / 1000);
        if (!"producer".equals(request.kind())) {
            properties.put("consumer-group", request.group());
            properties.put("await-duration", 1);
            properties.put("tag", request.sql() != null ? request.sql() : Optional.ofNullable(request.tags()).orElse("*"));
            properties.put("filter-expression-type", request.sql() != null ? "sql92" : null);
        }
        var arguments = new ArrayList<String>();
        arguments.add("--spring.main.banner-mode=off");
        properties.forEach((name, value) -> {
            if (value != null) {
                arguments.add("--" + PREFIXES.get(request.kind()) + name + "=" + value);
            }
        });
        return arguments.toArray(String[]::new);
    }

    private SendReceipt send(RocketMQClientTemplate template, Request request) {
        String destination = request.tag() == null ? request.topic() : request.topic() + ":" + request.tag();
        Message<String> message = MessageBuilder.withPayload(request.body()).copyHeaders(request.properties())
            .setHeader(KEY, request.keys() == null ? null : request.keys()[0]).build();
        SendReceipt receipt;
        if (request.transactional()) {
            var begun = template.sendTransactionMessage(destination, message);
            receipt = begun.getSendReceipt();
            transactions.put(receipt.getMessageId().toString(), begun.getTransaction());
        } else if (request.due() != null) {
            Duration delay = Duration.ofMillis(request.due() - System.currentTimeMillis());
            receipt = template.syncSendDelayMessage(destination, message, delay);
        } else if (request.messageGroup() != null) {
            receipt = template.syncSendFifoMessage(destination, message, request.messageGroup());
        } else {
            receipt = template.syncSendNormalMessage(destination, message);
        }
        if (receipt == null) {
            throw new IllegalStateException("the template returned no receipt, and has logged why");
        }
        return receipt;
    }
}
