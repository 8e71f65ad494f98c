"""The server's settings: options override `STREAMDETECT_*` variables, which override the TOML file."""

import re
import tomllib
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ByteSize, Field, FilePath, HttpUrl, PositiveInt, SecretStr, ValidationError, model_validator
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from streamdetect.errors import InputError
from streamdetect.limits import MAX_KEYS
from streamdetect.settings.base import Duration, refusal
from streamdetect.settings.integrations import AlertmanagerSettings, MqttSettings, WebhookSettings, receiver_names
from streamdetect.settings.stream import StreamSettings

Role = Literal["admin", "ingest", "read"]
Token = Annotated[SecretStr, Field(min_length=1)]

# Kubernetes and Docker links put the address of a service named streamdetect in STREAMDETECT_PORT. Their other
# variables end in words such as _SERVICE_HOST, _PORT and _NAME, so no setting's name may.
_LINK_ADDRESS = re.compile(r"(tcp|udp|sctp)://([0-9.]+|\[[0-9a-f:.]+\]):[0-9]+")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class ServerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="STREAMDETECT_", env_ignore_empty=True, extra="forbid", frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    data_dir: Path = Path("streamdetect-data")
    token: Token | None = None
    ingest_token: Token | None = None
    read_token: Token | None = None
    tls_certificate: FilePath | None = None
    tls_key: FilePath | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    checkpoint_interval: Duration = timedelta(seconds=10)
    model_memory: ByteSize = ByteSize(1200 * 2**20)
    max_body: ByteSize = Field(ByteSize(256 * 2**20), le=900 * 2**20)
    max_held: ByteSize = ByteSize(512 * 2**20)
    max_queued_records: PositiveInt = 1_000_000
    max_queued_requests: PositiveInt = 10_000
    max_keys: PositiveInt = MAX_KEYS
    max_streams: PositiveInt = 10_000
    max_subscribers: PositiveInt = 2_000

    streams: dict[str, StreamSettings] = {}

    public_url: HttpUrl | None = None  # where people reach the dashboard, for the links in alerts
    webhooks: tuple[WebhookSettings, ...] = ()
    alertmanagers: tuple[AlertmanagerSettings, ...] = ()
    mqtt: MqttSettings | None = None

    @property
    def receivers(self) -> dict[str, WebhookSettings | AlertmanagerSettings]:
        names = receiver_names("webhook", self.webhooks) + receiver_names("alertmanager", self.alertmanagers)
        receivers: list[WebhookSettings | AlertmanagerSettings] = [*self.webhooks, *self.alertmanagers]
        return dict(zip(names, receivers, strict=True))

    @property
    def tokens(self) -> dict[Role, SecretStr]:
        given: dict[Role, Token | None] = {"admin": self.token, "ingest": self.ingest_token, "read": self.read_token}
        return {role: token for role, token in given.items() if token}

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if not self.tokens and not is_loopback(self.host):
            raise ValueError(f"listening on {self.host} needs a token: set STREAMDETECT_TOKEN")
        if self.tls_key and not self.tls_certificate:
            raise ValueError("tls_key needs tls_certificate")
        if len(self.receivers) < len(self.webhooks) + len(self.alertmanagers):
            raise ValueError("two webhooks or Alertmanagers have the same name")
        return self

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Keeps pydantic from reading the variables a second time, with the ones that `variables` leaves out."""
        return (init_settings,)

    @classmethod
    def variables(cls) -> dict[str, Any]:
        """The settings that the environment gives, not yet validated."""
        try:
            found = EnvSettingsSource(cls)()
        except SettingsError as error:
            raise InputError(str(error)) from None
        if _LINK_ADDRESS.fullmatch(found.get("port", "")):
            del found["port"]
        return found

    @classmethod
    def load(cls, config: Path | None = None, **options: Any) -> Self:
        try:
            from_file = tomllib.loads(config.read_text(encoding="utf-8-sig")) if config else {}
        except ValueError as error:
            raise InputError(f"{config} is not valid TOML: {error}") from None
        given = {name: value for name, value in options.items() if value is not None}
        variables = cls.variables()
        try:
            return cls(**(from_file | variables | given))
        except ValidationError as error:
            problem = error.errors()[0]
        if problem["loc"] and (name := problem["loc"][0]) in variables.keys() - given.keys():
            problem["msg"] += f" (from STREAMDETECT_{str(name).upper()})"
        raise refusal(problem)
