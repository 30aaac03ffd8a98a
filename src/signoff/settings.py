"""Settings, from the environment and `.env`."""

import os
import sys
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import AliasChoices, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from signoff import env_files
from signoff.core.units import Duration
from signoff.errors import SetupError


def _own_address() -> str:
    """`langgraph dev` exports its address. Aegra's port is only on the command line."""
    if url := os.environ.get("LANGGRAPH_API_URL"):
        return url.replace("//0.0.0.0:", "//127.0.0.1:")
    on_aegra = "aegra_api" in sys.modules and "--port" in sys.argv[:-1]
    return f"http://127.0.0.1:{sys.argv[sys.argv.index('--port') + 1] if on_aegra else 2024}"


class Settings(BaseSettings):
    """Settings come from the environment and from `.env` in the current folder. All are optional, and an
    empty value counts as unset. The environment wins over `.env`, except under `langgraph dev`, where a line
    in `.env` wins.

    A line of `.env` that cannot be parsed stops the server and every command, with the file and the line's
    number. So does a quote that is left open and takes in a later setting. A variable that looks like a
    setting and is none is logged at start-up with the nearest real name, and `signoff doctor` counts it as a
    problem.
    """

    model_config = SettingsConfigDict(
        env_prefix="SIGNOFF_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
    )

    provider: Literal["openai", "anthropic", "google", "deepseek", "openrouter"] | None = None
    """The model's provider. Each but `openai` needs the extra of its name. If it is unset, the `OPENAI_`
    variables choose the model, or else the `OPENROUTER_` ones, or else the offline model answers."""
    openai_api: Literal["responses", "chat"] | None = None
    """Which API the provider `openai` uses: by default Responses at OpenAI, and Chat Completions
    elsewhere."""
    openai_api_key: SecretStr | None = Field(default=None, validation_alias="OPENAI_API_KEY")
    """The key for OpenAI or a compatible endpoint."""
    openai_base_url: str | None = Field(default=None, validation_alias="OPENAI_BASE_URL")
    """A compatible endpoint, such as Ollama or vLLM. It is enough by itself if that needs no key."""
    openrouter_api_key: SecretStr | None = Field(default=None, validation_alias="OPENROUTER_API_KEY")
    """The key for OpenRouter."""
    openrouter_base_url: str | None = Field(default=None, validation_alias="OPENROUTER_BASE_URL")
    """Another address for OpenRouter's API."""
    openrouter_model: str | None = Field(default=None, validation_alias="OPENROUTER_MODEL")
    """The model at OpenRouter. It wins over `SIGNOFF_MODEL`."""
    anthropic_api_key: SecretStr | None = Field(default=None, validation_alias="ANTHROPIC_API_KEY")
    """The key for the provider `anthropic`."""
    anthropic_base_url: str | None = Field(default=None, validation_alias="ANTHROPIC_BASE_URL")
    """Another address for Anthropic's API."""
    google_api_key: SecretStr | None = Field(
        default=None, validation_alias=AliasChoices("GOOGLE_API_KEY", "GEMINI_API_KEY")
    )
    """The key for the provider `google`."""
    google_base_url: str | None = Field(default=None, validation_alias="GOOGLE_BASE_URL")
    """Another address for the Gemini API."""
    deepseek_api_key: SecretStr | None = Field(default=None, validation_alias="DEEPSEEK_API_KEY")
    """The key for the provider `deepseek`."""
    deepseek_base_url: str | None = Field(default=None, validation_alias="DEEPSEEK_BASE_URL")
    """Another address for DeepSeek's API."""
    model: str | None = None
    """The model's name. Each provider has a default."""
    model_timeout: float = Field(default=60, gt=0)
    """Seconds to wait for a reply to start, in each of three attempts, and between two chunks of a stream."""
    model_stream: bool = True
    """`false` asks for whole replies, which an endpoint that never sends a finish reason needs. The timeout
    then holds for the whole reply."""
    max_input: int | None = Field(default=None, ge=1000)
    """The most tokens that the model is sent, tools included. Past it, long results lose their middle and the
    oldest turns are left out. The default is 90% of the model's context, or 200,000 if that is not known."""

    deployment: str = ""
    """A name that all servers of one ledger share. A server with another name refuses to start on that
    ledger. `NEW,OLD` renames it."""
    data_dir: Path = Path(".signoff")
    """The folder for the SQLite files, and for `outbox/`, which has one `.eml` file for each mail."""
    database_url: SecretStr | None = None
    """A `postgresql://` URL, to keep the ledger, the checkpoints and the sample data there in place of
    SQLite. It needs the extra `postgres`, and may name several hosts, or PgBouncer in transaction mode."""
    smtp_url: SecretStr | None = None
    """Where the sample tool sends mail, in place of `outbox/`: `smtp://[user:password@]host:port` or
    `smtps://…`. STARTTLS is used when it is offered, and is required for a password. `?verify=no` at the end
    accepts any certificate, so anyone on the network path could read the password."""
    smtp_ca_file: Path | None = None
    """A PEM file with a mail relay's own certificate, or its authority's. The mail tool trusts it beside the
    system's, and still checks the host name. Notices do not read it."""
    mail_from: str = "signoff@example.com"
    """The sender of that mail, such as `Acme, Inc. <help@example.com>`."""
    policy: Path | None = None
    """The policy file. With none, every call waits for a person, except for the sample lookups."""
    retention: Duration | None = None
    """How long after a request has ended its contents are erased, such as `90d`. A chat message that has
    waited that long is erased too. By default everything is kept."""

    auth: Literal["local", "tokens"] = "local"
    """`local` serves one operator on this machine, with no sign-in. `tokens` gives each person an account. It
    is not read in a project that uses `protect` with its own login."""
    oidc_issuer: str = ""
    """The OpenID Connect provider, for single sign-on. Set this and the next three together. They need the
    extra `sso` and `SIGNOFF_AUTH=tokens`."""
    oidc_client_id: str = ""
    """The id of Signoff's client at the provider."""
    oidc_client_secret: SecretStr = SecretStr("")
    """That client's secret."""
    oidc_roles: str = ""
    """Which of the provider's groups gives which role, as in `support=reviewer,compliance=auditor`. Letter
    case does not count. Put a name that has commas in double quotes. `email:ada@example.com=admin` gives a
    role by an address that the provider has verified."""
    oidc_scopes: str = "profile email"
    """The scopes that are asked for beside `openid`."""
    oidc_groups_claim: str = "groups"
    """The claim that lists a person's groups. It may be nested, as in `realm_access.roles`."""
    oidc_max_age: int = Field(default=8 * 3600, ge=1, le=400 * 86400)  # no browser keeps a cookie longer
    """Seconds for which a sign-on holds. No browser keeps a cookie for longer than the most that is
    allowed."""
    allowed_origins: str = ""
    """Browser origins that are served beside the server's own and Studio's, separated by spaces or commas."""
    notify_urls: SecretStr = SecretStr("")
    """Apprise URLs that get every notice, separated by spaces or commas."""
    notify_targets: SecretStr = SecretStr("")
    """`NAME=URL` entries. Each gets only the notices that the policy routes to its name."""
    notify_gather: float = Field(default=3, ge=0, le=3600)
    """Seconds for which a burst of notices is gathered into one message. With `0`, each goes at once and
    alone."""
    slack_bot_token: SecretStr | None = None
    """The bot token of your Slack app. Set this and the next two together. They need the extra `slack` and
    `SIGNOFF_AUTH=tokens`."""
    slack_signing_secret: SecretStr | None = None
    """The app's signing secret, with which each click is checked."""
    slack_channels: str = ""
    """Channel ids, separated by spaces or commas. A bare id gets every request, and `NAME=ID` gets only those
    that the policy routes to that name."""
    slack_api_url: str = "https://slack.com/api/"
    """The only address that is called for Slack."""
    webhook_urls: SecretStr = SecretStr("")
    """The URLs to which each audit event is posted, separated by spaces or commas."""
    webhook_secret: SecretStr = SecretStr("")
    """The `whsec_…` key that signs webhooks, or several during a rotation."""
    public_url: str = Field(default_factory=_own_address)
    """The address at which people reach the server, for links and for the callback of single sign-on. The
    default is the server's own address."""

    tools: str = ""
    """Your own tools for the packaged agent: module names or `.py` files, separated by commas. Paths are
    relative to the folder that the server starts in."""
    sample_tools: bool = True
    """`false` leaves out every sample tool but `ask_human`."""
    mcp_config: Path | None = None
    """An `mcpServers` file, whose servers' tools the agent gets. It needs the extra `mcp`."""
    mcp_timeout: float = Field(default=60, gt=0)
    """Seconds that connecting to one of those servers may take before a call, and then the call itself."""
    gateway: bool = True
    """`false` closes `/gateway/mcp` and takes no new calls over HTTP. Calls that are already open go on."""
    gateway_wait: float = Field(default=45, ge=0)
    """Seconds for which a call to the MCP gateway waits for its result, before it says that it is still open.
    Keep it below the client's time limit, which is usually 60 s."""

    tool_timeout: float = Field(default=3600, gt=0)
    """Seconds after which a call that is still running becomes `unknown`."""
    preview_timeout: float = Field(default=15, gt=0)
    """Seconds after which a tool's preview counts as crashed."""
    max_result: int = Field(default=1_000_000, ge=1000)
    """Characters of a tool's result that are kept. The rest is cut with a note, and attachments past ten
    times this size are left out."""
    max_open_calls: int = Field(default=1000, ge=1)
    """Calls that one account may have open, over HTTP and MCP together. A plan counts as one."""
    lease: float = Field(default=12, gt=0)
    """Seconds after which a worker that has given no sign of life counts as dead."""
    stop_grace: float = Field(default=25, ge=0)
    """Seconds that running calls get to finish after SIGTERM or Ctrl-C."""
    wake_queue: bool = True
    """Starts a new run on `langgraph dev` at once, and not at the next poll of its queue. On a version that
    has not been tested, Signoff logs one line and leaves the queue alone."""
    one_by_one: bool = False
    """Presents a thread's pending requests one at a time, for clients that can answer only one interrupt."""

    server: str | None = None
    """The address of a Signoff server that keeps this project's requests, in place of a ledger of its own.
    The project signs in there with `SIGNOFF_TOKEN`."""
    url: str = "http://127.0.0.1:2024"
    """The server that the `signoff` command talks to."""
    token: SecretStr | None = None
    """The account's token, which is sent to `SIGNOFF_URL` and `SIGNOFF_SERVER`."""

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        if isinstance(file := getattr(dotenv_settings, "env_file", None), str | Path):
            env_files.check(Path(file))
        return init_settings, env_settings, dotenv_settings, file_secret_settings

    @model_validator(mode="before")
    @classmethod
    def _trim(cls, values: dict[str, Any]) -> dict[str, Any]:
        trimmed = {key: value.strip() if isinstance(value, str) else value for key, value in values.items()}
        return {key: value for key, value in trimmed.items() if value != ""}

    @field_validator("auth", "provider", "openai_api", mode="before")
    @classmethod
    def _any_case(cls, value: str | None) -> str | None:
        return value and value.lower()

    @field_validator("data_dir", "smtp_ca_file", "policy", "mcp_config")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @field_validator("database_url")
    @classmethod
    def _postgres(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError("must start with postgresql://")
        return url

    @field_validator("smtp_url")
    @classmethod
    def _smtp(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            parts = url and urlsplit(url.get_secret_value())
            usable = not parts or (parts.scheme in ("smtp", "smtps") and parts.hostname and parts.port != 0)
        except ValueError:  # its text may quote part of the password
            usable = False
        if not usable:
            raise ValueError("must be smtp://[user:password@]host:port or smtps://…, percent-encoded")
        return url


def load_settings(env_file: Path | str | None = ".env") -> Settings:
    try:
        return Settings(_env_file=env_file)
    except ValidationError as error:
        # Pydantic's own text quotes the value, which may be a secret.
        causes = (f"SIGNOFF_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise SetupError("; ".join(causes).replace("Value error, ", "")) from None
    except UnicodeDecodeError:
        raise SetupError(f"{env_file} is not UTF-8 text. Save it as UTF-8.") from None


def variables(setting: str) -> list[str]:
    """The names by which the environment gives a setting."""
    alias = Settings.model_fields[setting].validation_alias or f"SIGNOFF_{setting.upper()}"
    return [*map(str, alias.choices)] if isinstance(alias, AliasChoices) else [str(alias)]


def unknown_names(env_file: Path = Path(".env")) -> list[env_files.Unknown]:
    """The variables, of the environment and the file, that look like settings and are none."""
    real = [name for setting in Settings.model_fields for name in variables(setting)]
    return env_files.unknown([*os.environ, *env_files.check(env_file)], real)
