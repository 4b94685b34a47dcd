package ferry.spring;

import ferry.Client;
import ferry.Exchange;
import ferry.Pullers;
import ferry.Request;
import ferry.Settings;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/** Drives rocketmq-spring-boot-starter. Each client is an Application of its own, configured by properties. */
final class SpringDriver extends Exchange {
    public static void main(String[] args) throws IOException {
        new SpringDriver().serve();
    }

    @Override
    protected Client open(Request request) {
        ConfigurableApplicationContext application = new SpringApplicationBuilder(Application.class)
            .properties(properties(request)).registerShutdownHook(false).logStartupInfo(false)
            .initializers(context -> {
                context.getBeanFactory().registerSingleton("exchange", this);
                context.getBeanFactory().registerSingleton("opening", request);
            })
            .run();
        if (request.kind().equals("push")) {
            return Client.closedBy(application::close);
        }
        var template = application.getBean(RocketMQTemplate.class);
        return request.kind().equals("producer")
            ? new TemplateSender(template, application::close)
            : Pullers.lite(template.getConsumer(), () -> template.receive(MessageExt.class, Pullers.POLL_MS),
                application::close);
    }

    private static Map<String, Object> properties(Request request) {
        var properties = new HashMap<String, Object>(Map.of("rocketmq.name-server", request.endpoints()));
        String prefix;
        switch (request.kind()) {
            case "producer" -> {
                prefix = "rocketmq.producer.";
                properties.put("role", request.transactional() ? "transactional" : "producer");
                properties.put(prefix + "group", request.group());
                properties.put(prefix + "enable-msg-trace", request.trace());
            }
            case "pull" -> {
                prefix = "rocketmq.pull-consumer.";
                properties.put(prefix + "group", request.group());
                properties.put(prefix + "topic", request.topic());
                properties.put(prefix + "selector-type", request.sql() == null ? "TAG" : "SQL92");
                properties.put(prefix + "selector-expression",
                    request.sql() == null ? Settings.tags(request) : request.sql());
            }
            case "push" -> {
                prefix = "rocketmq.consumer.";
                properties.putAll(Map.of(
                    "role", request.replies() ? "replier" : "listener", "topic", request.topic(), "group", request.group()));
            }
            default -> throw new IllegalArgumentException("no client of kind " + request.kind());
        }
        properties.put(prefix + "tls-enable", request.tls());
        properties.put(prefix + "access-key", request.accessKey());
        properties.put(prefix + "secret-key", request.secret());
        properties.put(prefix + "namespace", request.namespace());
        properties.put(prefix + "namespace-v2", request.namespaceV2());
        properties.values().removeIf(Objects::isNull);
        return properties;
    }
}
