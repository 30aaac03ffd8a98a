"""Each provider's recipe in the docs, against a stand-in that sends the claims which it documents."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import StringIO
from urllib.parse import parse_qsl, urlsplit

import pytest
from dotenv import dotenv_values
from fastapi import FastAPI
from fastapi.testclient import TestClient
from joserfc import jwt
from joserfc.jwk import RSAKey
from typer.testing import CliRunner

from signoff import Signoff
from signoff.cli.main import app as cli
from signoff.errors import SetupError
from signoff.gateway.app import install
from signoff.identity import claims
from signoff.settings import Settings
from tests.own_tools.pages import blocks

ADA = {"email": "Ada@example.com", "email_verified": True}
UNVERIFIED = {**ADA, "email_verified": False}
BY_ADDRESS = {"SIGNOFF_OIDC_ROLES": "email:ada@example.com=admin"}
AS_GROUP = {"SIGNOFF_OIDC_GROUPS_CLAIM": "email", "SIGNOFF_OIDC_ROLES": "ada@example.com=admin"}
OVERAGE = {
    "_claim_names": {"groups": "src1"},
    "_claim_sources": {"src1": {"endpoint": "https://graph.example"}},
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if self.path == "/jwks":
            self.answer({"keys": [server.key.as_dict(private=False)]})
        elif self.path == "/userinfo":
            by_scope = server.by_scope if "groups" in server.asked["scope"].split() else {}
            self.answer({"sub": "1", **server.user_info, **by_scope})
        else:
            ends = {
                f"{name}_endpoint": f"{server.url}/{name}" for name in ("authorization", "token", "userinfo")
            }
            scopes = ["openid", "profile", "email", *server.by_scope]
            self.answer(
                {"issuer": server.url, "jwks_uri": f"{server.url}/jwks", "scopes_supported": scopes, **ends}
            )

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        server, now = self.server, int(time.time())
        token = {"iss": server.url, "sub": "1", "aud": "signoff", "iat": now, "exp": now + 3600}
        token |= {"nonce": server.asked["nonce"], **server.token}
        signed = jwt.encode({"alg": "RS256", "kid": "k"}, token, server.key)
        self.answer({"access_token": "opaque", "token_type": "Bearer", "id_token": signed})

    def answer(self, body):
        self.send_response(503 if self.server.down else 200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def standing_in():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.key = (
            f"http://127.0.0.1:{server.server_port}",
            RSAKey.generate_key(2048, {"kid": "k"}),
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def provider(standing_in, monkeypatch):
    """It sends `token` in the ID token, `user_info` when asked, and `by_scope` under the scope `groups`."""

    def configure(settings):
        ours = {"SIGNOFF_OIDC_ISSUER": standing_in.url, "SIGNOFF_AUTH": "tokens"}
        client = {"SIGNOFF_OIDC_CLIENT_ID": "signoff", "SIGNOFF_OIDC_CLIENT_SECRET": "hunter2"}
        for name, value in {"SIGNOFF_OIDC_ROLES": "support=reviewer", **settings, **ours, **client}.items():
            monkeypatch.setenv(name, value)

    vars(standing_in).update(token={}, user_info={}, by_scope={}, down=False, configure=configure)
    return standing_in


def recipe(heading):
    return dotenv_values(stream=StringIO(*blocks("production.md", "ini", heading)))


def browser(provider, settings):
    provider.configure(settings)
    install(app := FastAPI(), Signoff(), None)
    return TestClient(app, follow_redirects=False, headers={"accept": "text/html"})


def come_back(client, provider, start="/signin/sso", **answer):
    provider.asked = dict(parse_qsl(urlsplit(client.get(start).headers["location"]).query))
    return client.get(
        "/signin/callback", params={"state": provider.asked["state"], **(answer or {"code": "c"})}
    )


def roles_after_sign_on(provider, settings):
    with browser(provider, settings) as client:
        assert come_back(client, provider).status_code == 303
        [person] = client.app.state.signoff.accounts.everyone()
    return list(person.roles)


@pytest.mark.parametrize(
    ("heading", "sends", "without_it"),
    [
        ("Google", {"token": {**ADA, "hd": "example.com"}}, "no claim 'groups'.*by address"),
        (
            "Microsoft Entra ID",
            {"token": {**OVERAGE, "roles": ["Signoff.Reviewer", "Signoff.Finance"]}},
            "past 200",
        ),
        ("Okta", {"by_scope": {"groups": ["Everyone", "Support", "Accounting"]}}, "SIGNOFF_OIDC_SCOPES"),
        (
            "Keycloak",
            {"token": {"realm_access": {"roles": ["support", "accounting"]}}},
            "only .*'realm_access'",
        ),
        (
            "LDAP",
            {
                "user_info": {
                    "memberOf": [f"cn={cn},ou=Groups,dc=example,dc=com" for cn in ("Support", "Accounting")]
                }
            },
            "only .*'memberOf'",
        ),
    ],
)
def test_the_recipe_gives_roles_and_without_it_the_log_says_why(provider, caplog, heading, sends, without_it):
    vars(provider).update(sends)
    assert roles_after_sign_on(provider, {}) == []
    assert re.search(f"signed on with no roles.*{without_it}", caplog.text)
    caplog.clear()
    assert roles_after_sign_on(provider, recipe(heading)) == ["finance", "reviewer"]
    assert "no roles" not in caplog.text


@pytest.mark.parametrize("settings", [BY_ADDRESS, AS_GROUP])
@pytest.mark.parametrize(
    ("token", "user_info", "verified"),
    [
        (ADA, {}, True),
        ({**ADA, "email_verified": "true"}, {}, True),
        ({"email": ADA["email"], "xms_edov": True}, {}, True),
        ({"email": ADA["email"], "groups": []}, ADA, True),
        (UNVERIFIED, ADA, False),
        ({**ADA, "email_verified": "false"}, {}, False),
        ({"email": ADA["email"]}, {}, False),
        ({"email": ADA["email"]}, {**ADA, "email": "eve@example.com"}, False),
    ],
)
def test_only_a_verified_address_gives_a_role(provider, caplog, settings, token, user_info, verified):
    provider.token, provider.user_info = token, user_info
    assert roles_after_sign_on(provider, settings) == ["admin"] * verified
    assert ("does not say that their address, 'Ada@example.com', is verified" in caplog.text) != verified


@pytest.mark.parametrize(
    ("settings", "token", "cause"),
    [
        ({}, {"groups": ["sales\nERROR"]}, r"none of their groups (1 in all): ['sales\nERROR']"),
        ({}, {"groups": []}, "is empty"),
        (BY_ADDRESS, {"groups": ["email:ada@example.com", "ada@example.com"]}, "sent no address"),
        (BY_ADDRESS, {**ADA, "email": "eve@example.com"}, "does not name their address"),
        (
            {**AS_GROUP, "SIGNOFF_OIDC_GROUPS_CLAIM": "upn"},
            {**UNVERIFIED, "upn": ADA["email"]},
            "not verified",
        ),
    ],
)
def test_every_other_way_to_get_no_roles_is_logged(provider, caplog, settings, token, cause):
    provider.token = token
    assert roles_after_sign_on(provider, settings) == []
    assert cause in caplog.text


@pytest.mark.parametrize(
    ("claim", "token"),
    [
        ("https://example.com/roles", {"https://example.com/roles": ["support"]}),
        (
            "resource_access.app.example.roles",
            {"resource_access": {"app": {}, "app.example": {"roles": "support"}}},
        ),
    ],
)
def test_a_claims_name_may_hold_dots(provider, claim, token):
    provider.token = token
    assert roles_after_sign_on(provider, {"SIGNOFF_OIDC_GROUPS_CLAIM": claim}) == ["reviewer"]


@pytest.mark.parametrize(
    ("roles", "cause"),
    [
        ("CN=Admin,OU=Groups,DC=example,DC=com=finance", "double quotes"),
        ('"cn=admin,team=a=finance', "takes group=role"),
        ("email:*@example.com=admin", "one whole address"),
    ],
)
def test_an_entry_that_would_be_misread_is_refused(roles, cause):
    with pytest.raises(SetupError, match=cause):
        claims.roles_for(Settings(oidc_roles=roles), ())


def test_doctor_warns_of_a_groups_scope_that_is_not_asked_for(provider):
    def levels(settings):
        provider.configure(settings)
        findings = json.loads(CliRunner().invoke(cli, ["doctor", "--json"]).stdout)
        return [finding["level"] for finding in findings if finding["check"] == "sign-on"]

    provider.by_scope = {"groups": []}
    assert (levels({}), levels(recipe("Okta"))) == (["ok", "warning"], ["ok"])


def test_a_failed_sign_on_offers_another_try_that_leads_to_the_same_page(provider, caplog):
    def again(page, status, cause):
        assert page.status_code == status and cause in page.text
        return re.search(r'href="http://[^/]+([^"]+)" autofocus>Try single sign-on again', page.text)[1]

    with browser(provider, {}) as client:
        assert again(client.get("/signin/callback?state=old"), 403, "took too long")
        provider.down = True
        link = again(client.get("/signin/sso?next=/inbox/0abc"), 503, "no usable answer")
        provider.down = False
        refused = come_back(client, provider, link, error="access_denied", error_description="Not assigned")
        link = again(refused, 403, "access_denied")
        assert come_back(client, provider, link).headers["location"] == "/inbox/0abc"
    assert "Not assigned" in caplog.text
