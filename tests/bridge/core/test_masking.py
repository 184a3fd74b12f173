"""What is taken out of a server's or a provider's words before they are shown."""

import pytest

from toolbridge.core.masking import without_secrets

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
