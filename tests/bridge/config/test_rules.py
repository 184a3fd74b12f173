"""A client's rules, as patterns over one server's tools."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbridge.config import load_config

pytestmark = pytest.mark.pure

NAMES = st.text("ab_", min_size=1, max_size=3)
RULES = st.dictionaries(
    st.text("ab_*?", min_size=1, max_size=5), st.sampled_from(["allow", "ask", "deny"]), max_size=4
)
STRICTNESS = ["allow", "ask", "deny"]


def verdicts(server, tool, rules):
    """What opencode makes of a tool, where the last rule that matches wins, and what the bridge does."""
    matching = [action for pattern, action in rules.items() if fnmatchcase(f"{server}_{tool}", pattern)]
    config = load_config({"mcp": {server: {"command": ["x"]}}, "permission": rules})
    entry = config.servers[server]

    def is_in(name, patterns):
        return any(fnmatchcase(name, pattern) for pattern in patterns)

    if is_in(tool, entry.exclude_tools) or not is_in(tool, entry.include_tools):
        ours = "deny"
    else:
        ours = "ask" if is_in(f"{server}__{tool}", config.policy.ask) else "allow"
    return (matching or ["allow"])[-1], ours


@settings(max_examples=500)
@given(NAMES, NAMES, RULES)
def test_the_bridge_is_never_laxer_than_the_client(server, tool, rules):
    theirs, ours = verdicts(server, tool, rules)
    assert STRICTNESS.index(ours) >= STRICTNESS.index(theirs)


@settings(max_examples=300)
@given(NAMES, NAMES, RULES)
def test_rules_with_no_exceptions_are_followed_exactly(server, tool, rules):
    in_order = dict(sorted(rules.items(), key=lambda rule: STRICTNESS.index(rule[1])))
    theirs, ours = verdicts(server, tool, in_order)
    assert ours == theirs
