"""An OpenID Connect provider on loopback, which signs whatever a test asks for."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa


def new_key(algorithm="ES256"):
    is_rsa = algorithm.startswith(("RS", "PS"))
    private = rsa.generate_private_key(65537, 2048) if is_rsa else ec.generate_private_key(ec.SECP256R1())
    fields = jwt.get_algorithm_by_name(algorithm).to_jwk(private, as_dict=True)
    return fields | {"alg": algorithm, "kid": secrets.token_hex(4)}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


class Issuer(ThreadingHTTPServer):
    """It publishes `keys` and signs with the last. A browser that comes to sign in is taken for `visitor`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.auth = {"issuer": self.url, "audience": "toolbridge"}
        self.keys, self.fetches, self.is_down = [new_key("RS256")], 0, False
        self.visitor, self.lifetime_s, self.codes, self.grants = ("nobody",), 600, {}, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def token(self, user, *groups, key=None, **claims):
        """A claim of None is left out."""
        usual = {
            "iss": self.url,
            "aud": "toolbridge",
            "sub": user,
            "groups": groups,
            "jti": secrets.token_hex(4),
        }
        claims = usual | {"exp": int(time.time()) + self.lifetime_s} | claims
        key = key or self.keys[-1]
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(present, jwt.PyJWK(key), headers={"kid": key["kid"]})

    def grant(self, form):
        self.grants.append(form["grant_type"])
        if form["grant_type"] == "authorization_code":
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            if self.codes.pop(form["code"], None) != (proof.rstrip(b"=").decode(), form["redirect_uri"]):
                return 400, {"error": "invalid_grant"}
        return 200, {
            "access_token": self.token(*self.visitor),
            "token_type": "Bearer",
            "refresh_token": "again",
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        if server.is_down:
            self.reply(503)
        elif url.path == "/keys":
            server.fetches += 1
            private = ("d", "p", "q", "dp", "dq", "qi", "key_ops")
            public = [{name: key[name] for name in key if name not in private} for key in server.keys]
            self.reply(200, {"keys": [{"kty": "unheard of"}, {"kty": "RSA", "n": 1, "e": []}, 7, *public]})
        elif url.path == "/authorize":
            query = dict(parse_qsl(url.query))
            server.codes[code := secrets.token_hex(8)] = query["code_challenge"], query["redirect_uri"]
            self.reply(
                302, location=f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}"
            )
        else:
            paths = {"jwks_uri": "keys", "authorization_endpoint": "authorize", "token_endpoint": "token"}
            self.reply(
                200, {"issuer": server.url} | {name: f"{server.url}/{path}" for name, path in paths.items()}
            )

    def do_POST(self):
        self.reply(
            *self.server.grant(dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode())))
        )

    def reply(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
