"""Glewlwyd, a real OpenID Connect provider from Debian, on loopback and with a database of its own."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import httpx2

from support.issuer import new_key
from support.programs import free_port, is_listening, require
from support.sidecar import eventually

_SCHEMA = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")
_CONFIG = """
port={port}
bind_address="127.0.0.1"
external_url="http://127.0.0.1:{port}"
login_url="login.html"
api_prefix="api"
log_mode="console"
log_level="DEBUG"
cookie_secure=0
admin_scope="g_admin"
profile_scope="g_profile"
user_module_path="/usr/lib/glewlwyd/user"
client_module_path="/usr/lib/glewlwyd/client"
user_auth_scheme_module_path="/usr/lib/glewlwyd/scheme"
plugin_module_path="/usr/lib/glewlwyd/plugin"
hash_algorithm="SHA512"
database={{ type="sqlite3"; path="glewlwyd.db"; }};
"""
# The schema's own first user has it.
_PASSWORD = "password"


@contextmanager
def glewlwyd(folder):
    program, port = require(shutil.which("glewlwyd"), "glewlwyd"), free_port()
    with closing(sqlite3.connect(folder / "glewlwyd.db")) as database:
        database.executescript(_SCHEMA.read_text())
    (folder / "glewlwyd.conf").write_text(_CONFIG.format(port=port))
    with (
        (folder / "glewlwyd.log").open("wb") as log,
        subprocess.Popen(
            [program, "--config-file=glewlwyd.conf"],
            cwd=folder,
            env={"HOME": str(folder)},
            stdout=log,
            stderr=log,
        ) as process,
    ):
        try:
            eventually(lambda: is_listening(port))
            yield Glewlwyd(f"http://127.0.0.1:{port}/api")
        finally:
            process.kill()


class Glewlwyd:
    """Its tokens have a user's name in `username` and their one group in `groups`. It has one scope, `tools`."""

    def __init__(self, api):
        self._api = api
        self.issuer = f"{api}/oidc"
        with self._session("admin") as admin:
            users = admin.get("/mod/user/database").json()
            users["parameters"]["data-format"]["team"] = {"multiple": False, "read": True, "write": True}
            admin.put("/mod/user/database", json=users).raise_for_status()
            admin.put("/mod/user/database/reset").raise_for_status()
        self._add("scope", name="tools", password_required=True, scheme={})
        claims = {"team": "groups", "username": "username"}
        parameters = {
            "iss": self.issuer,
            "jwks-private": json.dumps(
                {"keys": [{k: v for k, v in new_key("RS256").items() if k != "key_ops"}]}
            ),
            "access-token-duration": 3600,
            "refresh-token-duration": 3600,
            "code-duration": 600,
            "allow-non-oidc": True,
            "auth-type-code-enabled": True,
            "auth-type-refresh-enabled": True,
            "pkce-allowed": True,
            "resource-allowed": True,
            "resource-client-property": "resource",
            "additional-parameters": [{"user-parameter": k, "token-parameter": v} for k, v in claims.items()],
        }
        self._add("mod/plugin", module="oidc", name="oidc", parameters=parameters)

    def add_user(self, name, group):
        self._add(
            "user", username=name, password=_PASSWORD, scope=["openid", "tools"], team=group, enabled=True
        )

    def add_client(self, name, redirect_uris, resources):
        kinds = ["code", "refresh_token"]
        fields = {"redirect_uri": redirect_uris, "resource": resources, "authorization_type": kinds}
        self._add("client", client_id=name, confidential=False, enabled=True, scope=[], **fields)

    def browse(self, user, url):
        """Follow a link as `user`, who gives their password and agrees, as the login page would have them do."""
        with self._session(user) as browser:
            response = browser.get(url)
            while response.is_redirect:
                target = response.next_request.url
                if target.path.endswith("/login.html"):
                    asked = target.params
                    browser.put(
                        f"/auth/grant/{asked['client_id']}", json={"scope": asked["scope"]}
                    ).raise_for_status()
                    target = f"{asked['callback_url']}&g_continue"
                response = browser.get(target)
            return response

    def _add(self, kind, **fields):
        with self._session("admin") as admin:
            response = admin.post(f"/{kind}/", json=fields)
            assert response.status_code == 200, response.text

    @contextmanager
    def _session(self, user):
        with httpx2.Client(base_url=self._api, timeout=60) as http:
            http.post("/auth/", json={"username": user, "password": _PASSWORD}).raise_for_status()
            yield http
