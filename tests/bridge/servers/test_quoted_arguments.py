"""A credential that a server quotes goes no further."""

from support.sidecar import eventually


def test_a_token_in_a_servers_arguments_does_not_reach_the_log(start):
    failing = {"command": "sh", "args": ["-c", 'echo "bad option $0" >&2; exit 2', "--token=s3cr3t-value"]}
    bridge = start({"failing": failing})
    eventually(lambda: "bad option --token=***" in bridge.log)
    assert "s3cr3t" not in bridge.log
