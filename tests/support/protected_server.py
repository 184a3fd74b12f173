"""An MCP server that wants a login, with its own authorisation server, on loopback."""

import base64
import hashlib
import json
import secrets
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

# For $BROWSER: a user who follows the link and agrees at once.
BROWSER = shlex.join([sys.executable, "-c", "import sys, urllib.request as u; u.urlopen(sys.argv[1])", "%s"])


class ProtectedServer(ThreadingHTTPServer):
    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.issuer}/mcp"
        self.lets_clients_register = self.user_agrees = True
        self.clients, self.codes, self.access_tokens, self.refresh_tokens = {}, {}, set(), set()
        self.grants, self.scopes_asked = [], []
        # Who is at the browser, whose each code and token is, and who has called a tool.
        self.account, self.accounts, self.callers = "somebody", {}, []
        self.more_metadata = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def metadata(self):
        endpoints = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
        endpoints |= {"registration": "register"} if self.lets_clients_register else {}
        return (
            {f"{name}_endpoint": f"{self.issuer}/{path}" for name, path in endpoints.items()}
            | {
                "issuer": self.issuer,
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code", "refresh_token"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": ["none", "client_secret_post"],
            }
            | self.more_metadata
        )

    def authorise(self, query):
        """Where the user's browser is sent on to."""
        assert query["redirect_uri"] in self.clients[query["client_id"]] and query["resource"] == self.url
        self.codes[code := secrets.token_hex(8)] = query["code_challenge"]
        self.accounts[code] = self.account
        self.scopes_asked.append(query.get("scope"))
        outcome = {"code": code} if self.user_agrees else {"error": "access_denied"}
        outcome["iss"] = self.issuer
        return f"{query['redirect_uri']}?{urlencode(outcome | {'state': query['state']})}"

    def grant(self, form):
        """Each code and each refresh token is good once."""
        if form["grant_type"] == "authorization_code":
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            is_valid = self.codes.pop(form["code"], None) == proof.rstrip(b"=").decode()
        elif form["grant_type"] == "client_credentials":
            is_valid = form["client_secret"] == "robot-secret"
        else:
            is_valid = form["refresh_token"] in self.refresh_tokens
            self.refresh_tokens.discard(form["refresh_token"])
        if not is_valid:
            return 400, {"error": "invalid_grant"}
        self.grants.append(form["grant_type"])
        self.access_tokens.add(access := f"access-{secrets.token_hex(8)}")
        self.refresh_tokens.add(refresh := f"refresh-{secrets.token_hex(8)}")
        self.accounts[access] = self.accounts[refresh] = self.accounts.get(
            form.get("code") or form.get("refresh_token")
        )
        return 200, {
            "access_token": access,
            "refresh_token": refresh,
            "token_type": "Bearer",
            "expires_in": 3600,
        }


def _answer(message):
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "get_secret", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "swordfish"}]},
    }
    result, unknown = results.get(message["method"]), {"code": -32601, "message": "Method not found"}
    return {"jsonrpc": "2.0", "id": message["id"]} | ({"result": result} if result else {"error": unknown})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        match url.path:
            case "/.well-known/oauth-protected-resource/mcp":
                self.reply(200, {"resource": server.url, "authorization_servers": [server.issuer]})
            case "/.well-known/oauth-authorization-server":
                self.reply(200, server.metadata())
            case "/authorize":
                self.reply(302, location=server.authorise(dict(parse_qsl(url.query))))
            case path:
                self.reply(405 if path == "/mcp" else 404)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        match self.path:
            case "/register":
                client = json.loads(body) | {"client_id": secrets.token_hex(8)}
                server.clients[client["client_id"]] = client["redirect_uris"]
                self.reply(201, client)
            case "/token":
                self.reply(*server.grant(dict(parse_qsl(body))))
            case "/revoke":
                server.refresh_tokens.discard(dict(parse_qsl(body))["token"])
                self.reply(200)
            case _ if (
                self.headers.get("authorization", "").removeprefix("Bearer ") not in server.access_tokens
            ):
                metadata = f"{server.issuer}/.well-known/oauth-protected-resource/mcp"
                self.reply(401, **{"www-authenticate": f'Bearer resource_metadata="{metadata}"'})
            case _:
                message = json.loads(body)
                if message.get("method") == "tools/call":
                    server.callers.append(
                        server.accounts.get(self.headers["authorization"].removeprefix("Bearer "))
                    )
                self.reply(200, _answer(message)) if "id" in message else self.reply(202)

    def reply(self, status, body=None, **headers):
        content = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (
            headers | {"content-type": "application/json", "content-length": len(content)}
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
