"""`signoff doctor`: tries each part of the set-up for real, and says what to mend."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr

from signoff.cli import slack
from signoff.cli.project import Level, Project, Results
from signoff.cli.terminal import AsJson, count, print_json, say, without_secrets
from signoff.core.request import system_clock
from signoff.errors import SetupError, SignoffError
from signoff.identity import sign_on
from signoff.settings import unknown_names

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

    from signoff.ledger.database import Database
    from signoff.policy.rules import Policy

_OWN_APPS = ("signoff.server.app:app", "agent.server.app:app")
_STYLES = {"ok": "green", "warning": "yellow", "problem": "red", "skipped": "dim"}


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    detail: str


def doctor(as_json: AsJson = False) -> None:
    """Check each part of the set-up. The packaged agent's model gets one message.

    It tries the database, tools, MCP servers, policy, accounts, model and mail server, and shows how far
    behind each webhook receiver is. No mail is sent, notice URLs are only parsed, and Slack's state is read
    from the ledger. With `SIGNOFF_SERVER`, it tries that server and the token in place of what is kept there.
    """
    findings = []
    for finding in _Checks(Project()).run():
        findings.append(finding)
        if not as_json:
            say(f"{finding.level:8} {finding.check:9} {finding.detail}", _STYLES[finding.level])
    if as_json:
        print_json([asdict(finding) for finding in findings])
    if problems := sum(finding.level == "problem" for finding in findings):
        raise SetupError(f"{count(problems, 'problem')} to mend.")


class _Checks:
    """Each check keeps what it loaded for the later ones, which do without if it failed."""

    def __init__(self, project: Project) -> None:
        self._project, self._settings = project, project.settings
        self._db: Database | None = None
        self._tools: list[BaseTool] | None = None
        self._policy: Policy | None = None

    def _checks(self) -> Iterator[tuple[str, Callable[[], Results]]]:
        agent = self._project.agent
        yield "settings", self._names
        yield ("server", self._server) if self._settings.server else ("database", self._database)
        yield "tools", self._load_tools
        if self._project.config:
            yield "wiring", partial(_wiring, self._project)
        yield "mcp", self._mcp
        if self._settings.server:  # the rest is that server's
            yield from agent.checks(self._settings, self._tools or []).items() if agent else ()
            return
        yield "policy", self._load_policy
        yield "accounts", self._accounts
        yield "gateway", self._gateway
        if sign_on.wanted(self._settings):
            yield "sign-on", self._sign_on
        yield from agent.checks(self._settings, self._tools or []).items() if agent else ()
        yield "notices", self._notices
        yield "webhooks", self._webhooks
        yield "slack", lambda: slack.examine(self._project, self._db)

    def run(self) -> Iterator[Finding]:
        for name, check in self._checks():
            try:
                for level, detail in check():
                    yield Finding(name, level, self._redact(detail))
            except Exception as error:  # one broken part must not hide the others
                ours = isinstance(error, SignoffError | ConnectionError)
                cause = str(error) if ours else f"{type(error).__name__}: {error}"
                yield Finding(name, "problem", self._redact(cause))

    def _names(self) -> Results:
        for name in unknown_names():  # the project's own file has been exported by now
            yield "problem" if name.misspelt else "warning", str(name)

    def _server(self) -> Results:
        from signoff.ledger.remote import RemoteLedger

        (remote := RemoteLedger(self._settings)).check_access()
        yield "ok", f"it takes this project's calls, and people decide at {remote.inbox}"
        if self._settings.policy:
            yield "warning", "SIGNOFF_POLICY is not used. With SIGNOFF_SERVER, that server's policy decides."

    def _database(self) -> Results:
        setting = "SIGNOFF_DATABASE_URL" if self._settings.database_url else "SIGNOFF_DATA_DIR"
        try:
            self._db = self._project.database(create=True)
        except SignoffError as error:
            raise SetupError(str(error) if setting in str(error) else f"{error} Check {setting}.") from None
        yield "ok", self._project.location
        from signoff.ledger import restores

        if problem := restores.problem(self._db):
            yield "problem", problem
        elif at := restores.last_noticed(self._db):
            yield "warning", f"On {at[:10]} the ledger was older than the checkpoints. {restores.ADVICE}"

    def _load_tools(self) -> Results:
        from signoff.langgraph.tool import gated

        self._tools = [gated(tool) for tool in self._project.tools]
        if self._tools:
            yield "ok", ", ".join(dict.fromkeys(tool.name for tool in self._tools))
        elif not (self._project.config or self._project.agent):
            yield "warning", "none, and no langgraph.json here: only `serve --gateway-only` for HTTP callers"
        else:
            yield "problem", "No tool passes the gate. Add gated(tool), or middleware=[SignoffMiddleware()]."
        if ungated := sorted({one.tool.name for one in self._project.found if not one.passes_the_gate}):
            yield "ok", f"not gated, so they run unasked: {', '.join(ungated)}"

    def _mcp(self) -> Results:
        from signoff.tools.mcp import check_servers, unused
        from signoff.tools.mcp_library import wrong_version

        if self._settings.mcp_config is None:
            problem = wrong_version() if self._settings.gateway else None
            yield ("warning", problem) if problem else ("ok", "no servers (SIGNOFF_MCP_CONFIG)")
        if self._tools is not None and (problem := unused(self._settings)):
            yield "problem", problem
        for name, problem in check_servers(self._settings).items():
            yield ("problem", f"{name}: {problem}") if problem else ("ok", f"{name} answers")

    def _load_policy(self) -> Results:
        from signoff.notify.routes import check_routes
        from signoff.policy.rules import load_policy

        self._policy = load_policy(self._settings.policy)
        check_routes(self._policy, self._settings)
        yield "ok", f"{self._settings.policy or 'the packaged one'}, {count(len(self._policy.rules), 'rule')}"
        if self._tools is not None:
            for warning in self._project.warnings_about(self._policy):
                yield "warning", warning

    def _accounts(self) -> Results:
        from signoff.core.request import LOCAL
        from signoff.identity.accounts import Accounts
        from signoff.policy.lint import strangers, understaffed

        if self._db is None or self._policy is None:
            yield "skipped", "needs the database and the policy"
            return
        if self._project.login == "project":
            yield "ok", "the project's own login"
            return
        local = self._settings.auth == "local"
        people = [LOCAL] if local else Accounts(self._db).everyone()
        if self._settings.oidc_issuer:
            yield "ok", f"{count(len(people), 'account')}, and whoever comes by single sign-on"
            return
        if not people:
            raise SetupError("Nobody can sign in. Run: signoff user add NAME --role reviewer")
        yield "ok", "one operator (SIGNOFF_AUTH=local)" if local else count(len(people), "account")
        mend = "Set SIGNOFF_AUTH=tokens." if local else "Run: signoff user add NAME --role ROLE"
        for problem in understaffed(self._policy, people):
            yield "warning", f"{problem}. {mend}"
        graphs = self._project.config.get("graphs", ["agent"])
        for problem in strangers(self._policy, [*graphs, *(person.name for person in people)]):
            yield "warning", f"{problem}. Check its spelling, or run: signoff user add NAME"

    def _gateway(self) -> Results:
        from signoff.deployment import Signoff
        from signoff.gateway.offers import Offers

        if not self._settings.gateway:
            yield "ok", "off (SIGNOFF_GATEWAY)"
            return
        if self._tools is None or self._policy is None:
            yield "skipped", "needs the tools and the policy"
            return
        whom = {
            "local": "any program on this machine",
            "tokens": "every account but auditors and those with only the role metrics",
            "project": "users whom the project's handlers allow a thread and a run",
        }[self._project.login]
        if find_spec("mcp"):
            names = ", ".join(Offers(Signoff(self._settings), lambda: self._tools or ()).all()) or "no tool"
            yield "ok", f"/gateway/mcp offers {names} to {whom}"
        yield "ok", f"/api/calls takes requests from {whom}; SIGNOFF_GATEWAY=false closes the gateway"

    def _sign_on(self) -> Results:
        sign_on.check(self._settings, self._project.login)
        (provider := sign_on.provider(self._settings)).begin()
        yield "ok", f"the provider answers; it must allow {sign_on.callback_url(self._settings)}"
        if provider.lacks_groups_scope():
            yield "warning", "It may send no groups unless SIGNOFF_OIDC_SCOPES has the scope groups."

    def _notices(self) -> Results:
        from signoff.ledger.outbox import backlog
        from signoff.notify.notices import Notices

        if not (self._settings.notify_urls or self._settings.notify_targets):
            yield "ok", "none (SIGNOFF_NOTIFY_URLS)"
        elif self._db is None:
            yield "skipped", "needs the database"
        else:
            notices = Notices(self._db, self._settings, system_clock, lambda *_: set())
            notices.check()
            yield "ok", f"{count(len(notices.targets), 'valid URL')}; nothing was sent"
            for target in notices.targets:
                if (one := backlog(self._db, target.key, system_clock())).problem:
                    yield "problem", f"{target.label}, after {count(one.failures, 'failure')}: {one.problem}"

    def _webhooks(self) -> Results:
        from signoff.ledger.outbox import backlog
        from signoff.notify.webhooks import receivers

        if not self._settings.webhook_urls.get_secret_value():
            yield "ok", "none (SIGNOFF_WEBHOOK_URLS)"
        elif self._db is None:
            yield "skipped", "needs the database"
        else:
            for receiver in receivers(self._settings):
                one = backlog(self._db, receiver.key, system_clock())
                behind = f"entry {receiver.number} is {count(one.events, 'event')} behind"
                if one.problem:
                    yield "problem", f"{behind}, after {count(one.failures, 'failure')}: {one.problem}"
                else:
                    yield "warning" if one.lag > 60 else "ok", f"{behind}; nothing was sent"

    @cached_property
    def _secrets(self) -> list[str]:
        values = [value.get_secret_value() for _, value in self._settings if isinstance(value, SecretStr)]
        found = {word for value in values for word in value.split()}
        for url in (*found, *(value for name, value in self._settings if name.endswith("_base_url"))):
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


def _wiring(project: Project) -> Results:
    """The lines of `langgraph.json` and of the code that put Signoff into a project."""
    from signoff.langgraph import wiring

    auth, app = (project.config.get("auth") or {}).get("path"), (project.config.get("http") or {}).get("app")
    remote = project.settings.server
    job = "wakes the runs" if remote else "serves the inbox"
    if not auth:
        if not remote:  # there nothing is decided in the project
            level: Level = "problem" if app else "warning"
            yield level, f"There is no login, and so no inbox. Add {wiring.AUTH_LINE}."
    elif wiring.is_protected(project.load(auth)):
        yield "ok", f"{auth} guards Signoff's routes"
    else:
        yield "problem", f"{auth} would leave roles unchecked. Add {wiring.PROTECT_LINE}."
    if not app:
        lacks = "wakes a run" if remote else "serves the inbox or wakes a run"
        yield "problem" if auth or remote else "warning", f"Nothing {lacks}. Add {wiring.APP_LINE}."
    elif app in _OWN_APPS or hasattr(project.load(app).state, "signoff"):
        yield "ok", f"{app} {job}"
    else:
        lacks = "wake the runs" if remote else "serve the inbox"
        yield "problem", f"{app} does not {lacks}. Add {wiring.MOUNT_LINE}."
    if "path" not in (project.config.get("checkpointer") or {}):
        yield (
            "warning",
            "The dev server's own checkpointer loses paused threads in a crash. Add "
            '"checkpointer": {"path": "signoff.checkpoints.checkpointer"} in langgraph.json.',
        )
