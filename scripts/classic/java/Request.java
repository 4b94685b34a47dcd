package ferry;

import java.util.List;
import java.util.Map;

/** A line of a driver's input, whose fields lib/options.js describes. Omitted ones are null, zero or false. */
public record Request(
    Integer call, String op, Integer client, Integer question, String answer,

    String kind, String endpoints, String topic, String group, String instance, String namespace, String namespaceV2,
    boolean tls, String accessKey, String secret, boolean trace, Integer routeInterval,
    boolean transactional, String codec, boolean latencyFaults,
    String tags, String sql, boolean orderly, boolean broadcast, boolean pop, boolean replies, boolean assign,
    String from, String timestamp, Integer maxReconsumes, int retryLevel,

    String mode, String body, List<String> batch, boolean again, String tag, List<String> keys,
    Map<String, String> properties, int flag, String shard, String decision,
    int delayLevel, Long delaySeconds, Long delayMs, Long due,

    String handle, String broker, int queue, long offset) {
}
