"""Sets the variables that make a child's OpenTelemetry SDK send all its spans to the sidecar."""

from collections.abc import Mapping
from urllib.parse import urlsplit

# A cap counts spans, so the child may inherit no setting that drops them or holds them back.
_SETTINGS = {
    "OTEL_SDK_DISABLED": "false",
    "OTEL_TRACES_EXPORTER": "otlp",
    "OTEL_TRACES_SAMPLER": "always_on",
    "OTEL_BSP_SCHEDULE_DELAY": "200",  # milliseconds
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "32",  # Each span may repeat the whole conversation.
    "OTEL_BSP_MAX_QUEUE_SIZE": "65536",
    # Each message of the conversation may take several attributes.
    "OTEL_ATTRIBUTE_COUNT_LIMIT": "100000",
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "100000",
}


def exporter_variables(endpoint: str, environment: Mapping[str, str]) -> dict[str, str]:
    protocol = environment.get("OTEL_EXPORTER_OTLP_PROTOCOL", "")
    protocol = protocol if protocol.startswith("http/") else "http/protobuf"
    variables = _SETTINGS | _without_proxy(urlsplit(endpoint).hostname or "", environment)
    for name, for_all, for_traces in (
        ("ENDPOINT", endpoint, f"{endpoint}/v1/traces"),
        ("PROTOCOL", protocol, protocol),
        ("COMPRESSION", "none", "none"),
    ):
        variables[f"OTEL_EXPORTER_OTLP_{name}"] = for_all
        variables[f"OTEL_EXPORTER_OTLP_TRACES_{name}"] = for_traces
    return variables


def _without_proxy(host: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Exempt a host from proxies, under both spellings, since libraries differ in theirs."""
    names = ("no_proxy", "NO_PROXY")
    listed = ",".join(environment.get(name, "") for name in names).split(",")
    hosts = dict.fromkeys(filter(None, map(str.strip, [*listed, host])))
    return dict.fromkeys(names, "*" if "*" in hosts else ",".join(hosts))
