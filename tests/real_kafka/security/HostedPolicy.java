import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Holds the topics with "hosted" in their names to limits like a hosted cluster's. */
public final class HostedPolicy implements CreateTopicPolicy {
    private static final Map<String, Long> LIMITS =
        Map.of("max.message.bytes", 8L << 20, "retention.ms", 30L * 24 * 60 * 60 * 1000, "retention.bytes", 0L);

    @Override
    public void validate(RequestMetadata request) {
        if (!request.topic().contains("hosted")) {
            return;
        }
        LIMITS.forEach((name, limit) -> {
            long value = Long.parseLong(request.configs().getOrDefault(name, "0"));
            if (value < 0 || value > limit) {
                throw new PolicyViolationException(name + " may be at most " + limit);
            }
        });
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
