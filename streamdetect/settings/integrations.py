"""The parts of the server's settings that connect it to other programs."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    FilePath,
    HttpUrl,
    SecretStr,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from streamdetect.alerts import Kind
from streamdetect.settings.base import Duration, Model, Name

PLACEHOLDER = re.compile(r"\{(\d{1,3})\}")


def _http_url(url: SecretStr) -> SecretStr:
    try:
        return SecretStr(str(HttpUrl(url.get_secret_value())))
    except ValidationError:
        raise ValueError("write a URL that starts with http:// or https://") from None


def _header_value(value: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value.get_secret_value()):
        raise ValueError("a header's value is printable ASCII, with no space at either end")
    return value


SecretUrl = Annotated[SecretStr, AfterValidator(_http_url)]
HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")]
LabelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class ReceiverSettings(Model):
    url: SecretUrl
    name: Name | None = Field(None, description="For the status and the metrics. Its place in the log goes with it.")
    headers: dict[HeaderName, Annotated[SecretStr, AfterValidator(_header_value)]] = Field({})
    streams: tuple[Name, ...] | None = Field(None, min_length=1, description="Patterns, with * and ? as wildcards.")
    kinds: tuple[Kind, ...] | None = Field(None, min_length=1)
    min_score: float = Field(0.0, description="Alerts without a score, such as silence, always pass.")
    min_duration: Duration | None = Field(None, description="An incident that resolves sooner is not sent.")
    cooldown: Duration | None = Field(None, description="The least time between two incidents of one key.")


class WebhookSettings(ReceiverSettings):
    format: Literal["json", "slack"] = "json"
    secret: SecretStr | None = Field(None, min_length=1, description="Signs each body with HMAC-SHA256.")
    group_wait: Duration = Field(timedelta(seconds=10), description="How long a Slack message waits for more alerts.")


class AlertmanagerSettings(ReceiverSettings):
    labels: dict[LabelName, Name] = Field({}, description="Added to every alert.")
    resend: Duration = Field(timedelta(seconds=30), description="How often open incidents are sent again.")
    min_firing: Duration | None = Field(
        None, description="The least time for which an incident fires. By default, what Alertmanager's routes need."
    )


def receiver_names(kind: str, receivers: Sequence[ReceiverSettings]) -> list[str]:
    """Each one's own name, or else one that follows its URL without showing it."""
    seen = Counter[str]()
    names = []
    for receiver in receivers:
        name = receiver.name or f"{kind}-{hashlib.sha256(receiver.url.get_secret_value().encode()).hexdigest()[:6]}"
        seen[name] += 1
        names.append(name if receiver.name or seen[name] == 1 else f"{name}-{seen[name]}")
    return names


class Subscription(Model):
    """In `stream`, `key` and `field`, {1} stands for what the topic's first wildcard matched, and so on."""

    topic: Name
    stream: Name
    key: Name | None = Field(None, description="By default, all that the wildcards matched.")
    field: Name = Field("value", description="The name that a bare number gets.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        *levels, last = self.topic.split("/")
        wildcards = [level for level in (*levels, last) if "+" in level or "#" in level]
        if "#" in levels or not {"+", "#"}.issuperset(wildcards):
            raise ValueError("in a topic, + stands for one whole level, and # for all the last ones")
        for template in (self.stream, self.key or "", self.field):
            for number in PLACEHOLDER.findall(template):
                if not 1 <= int(number) <= len(wildcards):
                    raise ValueError(f"the topic {self.topic!r} has no wildcard for {{{number}}}")
        if "/" in self.stream:
            raise ValueError("a stream's name has no '/'")
        return self


class MqttSettings(Model):
    url: SecretStr
    username: str | None = None
    password: SecretStr | None = None
    ca_certificate: FilePath | None = Field(None, description="For mqtts://, in place of the system's authorities.")
    client_id: Name | None = Field(None, description="By default, one that is made for the data folder.")
    subscriptions: tuple[Subscription, ...] = Field(min_length=1, description="The first that matches applies.")

    @field_validator("url")
    @classmethod
    def _names_a_broker(cls, url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            if parts.scheme in ("mqtt", "mqtts") and (parts.hostname or "").encode("idna") and parts.port != 0:
                return url
        except ValueError:
            pass  # its message may quote a password
        raise ValueError("write a URL like mqtt://broker:1883 or mqtts://broker:8883")

    @model_validator(mode="after")
    def _is_encrypted_if_meant(self) -> Self:
        if self.ca_certificate and urlsplit(self.url.get_secret_value()).scheme != "mqtts":
            raise ValueError("ca_certificate needs a URL that starts with mqtts://")
        return self
