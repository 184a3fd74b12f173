"""What is taken out of a server's or a provider's words before they are shown."""

import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbridge.core.masking import Secrets, credentials_in, private_values, without_secrets

pytestmark = pytest.mark.pure


@pytest.mark.parametrize(
    "holder",
    [
        "npx server --token=s3cr3t-value /srv/documents",
        "npx server --api-key s3cr3t-value /srv/documents",
        "docker run -e GITHUB_TOKEN=s3cr3t-value /srv/documents",
        "mcp-remote --header Authorization: Bearer s3cr3t-value /srv/documents",
        "server postgres://ada:s3cr3t-value@localhost/shop /srv/documents",
        "https://crm.example/srv/documents?apiKey=s3cr3t-value&v=1",
    ],
)
def test_only_the_credential_in_a_command_line_or_a_url_is_masked(holder):
    assert without_secrets("s3cr3t-value: /srv/documents", (), [holder]) == "***: /srv/documents"


def test_a_secret_is_masked_whole_or_in_part_and_a_switch_is_not():
    secrets = ["s3cr3t-value", "Bearer s3cr3t-value-2", "true"]
    assert without_secrets("true: Bearer s3cr3t-value-2, s3cr3t-value-2", secrets) == "true: ***, ***"


@pytest.mark.parametrize(
    ("named", "words", "secret"),
    [
        ({"DB_PASSWORD": "pw1"}, [], "pw1"),
        ({"AWS_SECRET_ACCESS_KEY": "/abcdefgh/ijkl"}, [], "/abcdefgh/ijkl"),
        ({"DATABASE_URL": "mysql://ada:p%40ss@db/shop"}, [], "p@ss"),
        ({"HEADERS": '{"X-Api-Key": "open sesame"}'}, [], "open sesame"),
        ({"Authorization": "Basic YWRhOmxvdmVsYWNl"}, [], "lovelace"),
        ({"PRIVATE_KEY": "-----BEGIN\nfirstlineofit\nsecondline"}, [], "firstlineofit"),
        ({}, ["--pat", "abc123"], "abc123"),
        ({}, ["--header", "X-Api: open-sesame"], "open-sesame"),
        ({}, ["--header=X-Api:open-sesame"], "open-sesame"),
        ({}, ["-c", "server --password 'a b c'"], "a b c"),
        ({}, ["https://crm.example/s/Zm9vYmFyMTIzNDU2Nzg5MGFi/mcp"], "Zm9vYmFyMTIzNDU2Nzg5MGFi"),
    ],
)
def test_a_credential_is_found_wherever_an_entry_holds_it(named, words, secret):
    assert Secrets(credentials_in(named, words)).mask(f"refused <{secret}>") == "refused <***>"


def test_paths_and_settings_are_no_secrets():
    named = {"ROOT": "/srv/documents", "GOOGLE_APPLICATION_CREDENTIALS": "/etc/sa", "MAX_TOKENS": "4096"}
    words = ["--sort-key", "name", "--key", "/etc/tls.pem", "--auth=oauth", "@scope/server-everything"]
    text = " ".join([*named.values(), *words])
    assert Secrets([*credentials_in(named, words), *private_values(named)]).mask(text) == text


def test_a_short_secret_is_left_inside_other_words():
    assert Secrets(["test"]).mask(r"latest test\ntest") == r"latest ***\n***"


@given(
    st.text(
        st.characters(codec="utf-8", exclude_categories=["Cc", "Z"]) | st.sampled_from("\\\"'/ "), max_size=8
    ),
    st.sampled_from([json.dumps, lambda text: json.dumps(json.dumps(text)), quote, quote_plus]),
)
def test_an_escaped_secret_is_masked(middle, escape):
    secret = f"left{middle}right"
    assert Secrets([secret]).mask(escape(secret)).strip('\\"') == "***"


def test_a_secret_that_is_cut_at_either_end_of_a_tail_is_masked():
    assert Secrets(["s3cr3t-value"]).mask_tail("s3cr3t-value, s3cr3t-v", 15) == "***, ***"
