"""`signoff doctor`: tries each part of the set-up for real, and says what to mend."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from email.utils import parseaddr
from functools import cached_property
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Literal
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr

from agent.cli import project
from agent.cli.terminal import AsJson, count, print_json, say, without_secrets
from agent.errors import SetupError, SignoffError
from agent.settings import Settings

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

    from agent.approvals.policy import Policy
    from agent.db import Database

Level = Literal["ok", "warning", "problem", "skipped"]
Results = Iterator[tuple[Level, str]]
_STYLES = {"ok": "green", "warning": "yellow", "problem": "red", "skipped": "dim"}


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    detail: str


def doctor(as_json: AsJson = False) -> None:
    """Check the database, policy, tools, MCP servers, model, mail and notices. The model gets one message."""
    findings = []
    for finding in _Examination(project.load_environment()).run():
        findings.append(finding)
        if not as_json:
            say(f"{finding.level:8} {finding.check:9} {finding.detail}", _STYLES[finding.level])
    if as_json:
        print_json([asdict(finding) for finding in findings])
    if problems := sum(finding.level == "problem" for finding in findings):
        raise SetupError(f"{count(problems, 'problem')} to mend.")


class _Examination:
    """Each check keeps what it loaded for the later ones, which do without if it failed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._db: Database | None = None
        self._tools: list[BaseTool] | None = None
        self._policy: Policy | None = None

    def run(self) -> Iterator[Finding]:
        checks: dict[str, Callable[[], Results]] = {
            "database": self._database,
            "tools": self._load_tools,
            "mcp": self._mcp,
            "policy": self._load_policy,
            "accounts": self._accounts,
            "model": self._model,
            "mail": self._mail,
            "notices": self._notices,
        }
        for name, check in checks.items():
            try:
                for level, detail in check():
                    yield Finding(name, level, self._redact(detail))
            except Exception as error:  # one broken part must not hide the others
                ours = isinstance(error, SignoffError | ConnectionError)
                cause = str(error) if ours else f"{type(error).__name__}: {error}"
                yield Finding(name, "problem", self._redact(cause))

    def _database(self) -> Results:
        setting = "SIGNOFF_DATABASE_URL" if self._settings.database_url else "SIGNOFF_DATA_DIR"
        try:
            self._db = project.database(self._settings, create=True)
        except SignoffError as error:
            raise SetupError(str(error) if setting in str(error) else f"{error} Check {setting}.") from None
        yield "ok", project.location(self._settings)

    def _load_tools(self) -> Results:
        from agent.approvals.gate import gated

        self._tools = [gated(tool) for tool in project.tools(self._settings)]
        yield "ok", ", ".join(tool.name for tool in self._tools)

    def _mcp(self) -> Results:
        if self._settings.mcp_config is None:
            yield "ok", "no servers (SIGNOFF_MCP_CONFIG)"
            return
        from agent.tools.mcp import check_servers

        for name, problem in check_servers(self._settings).items():
            yield ("problem", f"{name}: {problem}") if problem else ("ok", f"{name} answers")

    def _load_policy(self) -> Results:
        from agent.approvals.lint import find_warnings
        from agent.approvals.policy import load_policy

        self._policy = load_policy(self._settings.policy)
        yield "ok", f"{self._settings.policy or 'the packaged one'}, {count(len(self._policy.rules), 'rule')}"
        if self._tools is not None:
            for warning in find_warnings(self._policy, self._tools):
                yield "warning", warning

    def _accounts(self) -> Results:
        from agent.approvals.accounts import Accounts
        from agent.approvals.lint import understaffed
        from agent.approvals.request import LOCAL

        if self._db is None or self._policy is None:
            yield "skipped", "needs the database and the policy"
            return
        local = self._settings.auth == "local"
        people = [LOCAL] if local else Accounts(self._db).everyone()
        if not people:
            raise SetupError("Nobody can sign in. Run: signoff user add NAME --role reviewer")
        yield "ok", "one operator (SIGNOFF_AUTH=local)" if local else count(len(people), "account")
        mend = "Set SIGNOFF_AUTH=tokens." if local else "Run: signoff user add NAME --role ROLE"
        for problem in understaffed(self._policy, people):
            yield "warning", f"{problem}. {mend}"

    def _model(self) -> Results:
        from langchain_core.messages import HumanMessage

        from agent.context import Context
        from agent.models import Model, endpoint

        if endpoint(self._settings):
            # With the tools bound, since some endpoints refuse them. A call in the reply is not run.
            model = Model(None, self._tools or (), self._settings)
            try:
                model.reply([HumanMessage("Reply with the word OK.")], Context())
            except SignoffError as error:
                raise SetupError(str(error).removesuffix(" Run the thread again to retry.")) from None
        yield "ok", project.model_in_use(self._settings)

    def _mail(self) -> Results:
        from agent.tools.mail import check_address, connect

        async def log_in(url: str) -> None:
            (await connect(url)).close()

        try:
            check_address(parseaddr(self._settings.mail_from)[1])
        except ValueError as error:
            yield "warning", f"SIGNOFF_MAIL_FROM may be refused: {error}"
        if url := self._settings.smtp_url:
            asyncio.run(log_in(url.get_secret_value()))
            yield "ok", f"{without_secrets(url.get_secret_value())} answers; nothing was sent"
            return
        outbox = self._settings.data_dir / "outbox"
        try:
            outbox.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            outbox.mkdir(exist_ok=True)
            TemporaryFile(dir=outbox).close()
        except OSError as error:
            raise SetupError(f"Cannot write to {outbox}: {error.strerror}. Check SIGNOFF_DATA_DIR.") from None
        yield "ok", f"files in {outbox} (set SIGNOFF_SMTP_URL to send them)"

    def _notices(self) -> Results:
        from agent.approvals.notices import Notices

        if not self._settings.notify_urls.get_secret_value():
            yield "ok", "none (SIGNOFF_NOTIFY_URLS)"
        elif self._db is None:
            yield "skipped", "needs the database"
        else:
            notices = Notices(self._db, self._settings)
            notices.check()
            yield "ok", f"{count(len(notices.targets), 'valid URL')}; nothing was sent"

    @cached_property
    def _secrets(self) -> list[str]:
        values = [value.get_secret_value() for _, value in self._settings if isinstance(value, SecretStr)]
        found = {word for value in values for word in value.split()}
        for url in (*found, self._settings.openai_base_url, self._settings.openrouter_base_url):
            with suppress(ValueError):
                if password := urlsplit(url or "").password:
                    found |= {password, unquote(password)}
        # An address that is only a host and a port is no secret.
        return sorted((s for s in found if "://" not in s or s != without_secrets(s)), key=len, reverse=True)

    def _redact(self, text: str) -> str:
        """Servers and libraries may quote what they were given."""
        for secret in self._secrets:
            text = text.replace(secret, "…")
        return text
