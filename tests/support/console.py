"""The console's link and routes, the metrics and the log lines of a running sidecar."""

import re
import shlex

from prometheus_client.parser import text_string_to_metric_families


def console_link(sidecar):
    return re.search(r"console: +(\S+)", sidecar.log)[1]


def console_api(sidecar, path, body=None, *, credential=None, **query):
    """The response to a GET, or to a POST if there is a `body`."""
    headers = {"authorization": f"Bearer {credential or console_link(sidecar).partition('#token=')[2]}"}
    method = "GET" if body is None else "POST"
    return sidecar.http.request(method, f"/console/api/{path}", json=body, params=query, headers=headers)


def metric(sidecar, name, **labels):
    """The sum of the series that have these labels."""
    families = text_string_to_metric_families(sidecar.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def logged(sidecar, event, request_id):
    """The fields of each `event` line of one request."""
    lines = re.findall(rf"^\S+ INFO {event} (request_id={request_id} .*)\n", sidecar.log, re.MULTILINE)
    return [dict(pair.split("=", 1) for pair in shlex.split(line)) for line in lines]


def request_row(page, words):
    return page.locator("details.request").filter(has=page.locator(".words", has_text=words)).first


def unfold(details):
    if details.get_attribute("open") is None:
        details.locator("summary").first.click()
    return details


def open_tool(page, name):
    page.get_by_role("searchbox").fill(name)
    page.locator(f"#row-{name}").click()
    return page.get_by_role("complementary", name=name)
