"""A write runs once, whatever a client's retries do. These use the real `openai` client's own retries."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from support.chat import Chat
from support.model import Says, call, calls, fails, repeats_results
from support.rig import Rig
from support.sidecar import eventually


def put(**arguments):
    return call("rig__put", {"key": "k", "value": "v"} | arguments)


def writes_then_answers(body):
    return repeats_results(body) if body["messages"][-1]["role"] == "tool" else calls(put())


def retrying(sidecar, **options):
    return sidecar.client.with_options(max_retries=openai.DEFAULT_MAX_RETRIES, **options)


def test_an_error_after_a_write_names_it_and_is_not_retried(sidecar, model, rig):
    model.script(calls(put()), fails(503, "Overloaded."), then=writes_then_answers)
    with pytest.raises(openai.InternalServerError, match=r"Overloaded.*rig__put") as raised:
        Chat(retrying(sidecar)).say("Store it.")
    assert raised.value.response.headers["x-should-retry"] == "false"
    assert (rig.ran(), len(model.requests)) == (["put"], 2)


def test_an_error_after_reads_alone_is_retried(sidecar, model):
    model.script(calls(call("rig__now")), fails(503, "Overloaded."), "Noon.")
    assert Chat(retrying(sidecar)).say("Time?").content == "Noon."


def test_a_retry_after_a_time_out_resumes_from_the_stored_rounds(sidecar, model, rig):
    async def slow(body):
        await asyncio.sleep(30)

    model.script(calls(put()), slow, then=writes_then_answers)
    assert Chat(retrying(sidecar, timeout=2)).say("Store it.").content == "stored k"
    assert rig.ran() == ["put"]


def test_a_time_out_during_the_write_leaves_its_outcome_unknown(sidecar, model, rig):
    model.script(calls(put(seconds=30)), then=writes_then_answers)
    assert "outcome unknown" in Chat(retrying(sidecar, timeout=2)).say("Store it.").content
    assert rig.ran() == ["put"]


def attempt(bridge, text, number):
    request = {"model": "m", "messages": [{"role": "user", "content": text}]}
    return bridge.http.post(
        "/v1/chat/completions", json=request, headers={"x-stainless-retry-count": str(number)}
    )


def once_set(event, reply):
    async def wait(body):
        await asyncio.to_thread(event.wait, 30)
        return reply

    return wait


def test_a_first_attempt_that_its_retry_has_overtaken_writes_nothing(sidecar, model, rig):
    """A proxy that gives up on a request need not close the connection behind it."""
    go_on = threading.Event()
    model.script(once_set(go_on, calls(put(value="late"))), then=writes_then_answers)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(attempt, sidecar, "Overtaken.", 0)
        eventually(lambda: model.requests)
        assert "stored k" in attempt(sidecar, "Overtaken.", 1).text
        go_on.set()
        assert first.result().status_code == 409
    assert attempt(sidecar, "Overtaken.", 2).status_code == 409
    assert rig.ran("put") == [{"key": "k", "value": "v"}]
    assert attempt(sidecar, "Overtaken.", 0).status_code == 200
    assert rig.ran() == ["put", "put"]


def test_a_retry_resumes_the_attempt_that_failed_and_not_its_twin(sidecar, model, rig):
    go_on = threading.Event()
    model.script(calls(put(key="mine")), once_set(go_on, fails(503, "Busy.")), calls(put(key="theirs")))
    with ThreadPoolExecutor() as threads:
        first = threads.submit(attempt, sidecar, "Twins.", 0)
        eventually(lambda: len(model.requests) == 2)
        assert "stored theirs" in attempt(sidecar, "Twins.", 0).text
        go_on.set()
        assert first.result().status_code == 503
    assert "stored mine" in attempt(sidecar, "Twins.", 1).text
    assert rig.ran() == ["put", "put"]


def test_a_retry_is_not_given_the_result_of_an_equal_request_that_came_between(sidecar, model, rig):
    model.script(fails(429, "Slow down."), calls(put(key="theirs")), repeats_results, calls(put(key="mine")))
    assert attempt(sidecar, "Between.", 0).status_code == 429
    assert "stored theirs" in attempt(sidecar, "Between.", 0).text
    assert "stored mine" in attempt(sidecar, "Between.", 1).text
    assert model.results() == ["stored mine"]
    assert rig.ran() == ["put", "put"]


def test_two_retries_of_equal_requests_do_not_share_an_attempt(sidecar, model, rig):
    model.script(fails(429, "Slow down."), fails(429, "Slow down."))
    assert [attempt(sidecar, "Both.", 0).status_code for _ in range(2)] == [429, 429]
    go_on = threading.Event()
    model.script(calls(put(key="one")), once_set(go_on, "Stored one."), calls(put(key="two")))
    with ThreadPoolExecutor() as threads:
        first = threads.submit(attempt, sidecar, "Both.", 1)
        eventually(lambda: len(model.requests) == 2)
        second = attempt(sidecar, "Both.", 1)
        go_on.set()
        assert "Stored one." in first.result().text and "stored two" in second.text


def test_a_retry_of_a_write_that_was_answered_in_full_is_asked_for_a_key(sidecar, model, rig):
    model.script(then=writes_then_answers)
    assert "stored k" in attempt(sidecar, "Answered.", 0).text
    retry = attempt(sidecar, "Answered.", 1)
    assert (retry.status_code, retry.headers["x-should-retry"]) == (409, "false")
    assert "Idempotency-Key" in retry.text and "stored k" not in retry.text
    assert rig.ran() == ["put"]


@pytest.mark.parametrize(
    ("earlier", "count", "is_resumed"),
    [
        ("ann 0 fails, bob 0 writes and fails, bob 1 answers", 2, False),
        ("ann 0 fails, ann 1 fails, ann 2 fails, bob 0 writes and answers", 1, False),
        ("ann 1 fails, ann 2 fails, bob 0 writes and hangs", 1, True),
        ("bob 0 fails, bob 1 writes and fails, ann 0 fails", 2, True),
        ("bob 0 fails, bob 1 writes and fails, ann 0 writes and fails", 2, True),
        ("ann 0 fails, ann 1 writes and answers, bob 0 fails, bob 1 writes and hangs", 2, True),
    ],
)
def test_its_count_keeps_a_retry_from_equal_requests_that_were_given_up(
    sidecar, model, rig, earlier, count, is_resumed
):
    """Each of the `earlier` attempts is a sender, a count and what happens. Then comes Bob's retry."""
    go_on = threading.Event()
    endings = {"fails": fails(503, "Busy."), "answers": "Done.", "hangs": once_set(go_on, "Late.")}
    with ThreadPoolExecutor() as threads:
        for sender, number, *events in map(str.split, earlier.split(", ")):
            replies = [*[calls(put(key=sender))] * ("writes" in events), endings[events[-1]]]
            model.script(*replies)
            sent = threads.submit(attempt, sidecar, earlier, number)
            eventually(sent.done if events[-1] != "hangs" else lambda: len(model.requests) == 2)
        written = rig.ran("put")
        model.script(then=writes_then_answers)
        retry = attempt(sidecar, earlier, count)
        go_on.set()
    assert ("stored bob" if is_resumed else "ambiguous_retry") in retry.text
    assert rig.ran("put") == written


def test_a_write_made_while_the_store_was_down_is_not_repeated_once_it_is_back(start, model, tmp_path):
    rig, obstacle = Rig(tmp_path), tmp_path / "place"
    obstacle.touch()
    bridge = start({"rig": rig.entry}, store=str(obstacle / "store.db"))
    model.script(calls(put()), fails(503, "Busy."), then=writes_then_answers)
    assert attempt(bridge, "Store it.", 0).status_code == 503
    obstacle.unlink()
    assert "stored k" in attempt(bridge, "Store it.", 1).text
    assert rig.ran() == ["put"]


def test_an_idempotency_key_marks_a_repeat_and_nothing_else_does(chat, model, rig):
    model.script(then=writes_then_answers)
    once = {"Idempotency-Key": chat.messages[0]["content"]}
    chat.say("Store it.", extra_headers=once)
    assert chat.resend(extra_headers=once).content == "stored k"
    assert rig.ran() == ["put"]
    chat.resend()
    assert rig.ran() == ["put", "put"]


def test_a_repeat_of_a_held_request_holds_the_same_call(sidecar, model, rig):
    model.script(*(calls(call("rig__delete", {"key": "k"})) for _ in range(2)), then="Done.")
    copies = [Chat(sidecar.client, system="Held twice.") for _ in range(2)]
    for chat in copies:
        chat.say("Delete it.", extra_headers={"Idempotency-Key": "held"})
    model.script()
    assert [chat.say(f"approve {chat.code}").content for chat in copies] == ["deleted k"] * 2
    assert rig.ran() == ["delete"]


def test_the_call_route_takes_an_idempotency_key(sidecar, rig):
    entry = put()
    for _ in range(2):
        assert sidecar.run(entry, headers={"Idempotency-Key": "once"}) == ["stored k"]
    assert rig.ran() == ["put"]


def test_a_call_that_timed_out_is_cancelled_and_not_tried_again(start, model, tmp_path):
    rig = Rig(tmp_path, call_timeout_s=0.3)
    model.script(calls(put(seconds=30)), calls(put(seconds=30)))
    Chat(start({"rig": rig.entry}).client).say("Store it.")
    assert "outcome unknown" in model.results()[0]
    assert rig.ran() == ["put"]
    assert eventually(lambda: rig.received("notifications/cancelled"))


def test_a_client_that_leaves_cancels_its_own_work_only(sidecar, model, rig, stream):
    model.script(calls(call("rig__sleep", {"seconds": 30}), content="Wait."))
    before = json.loads(sidecar.run(call("rig__process"))[0])["pid"]
    with ThreadPoolExecutor() as threads:
        other = threads.submit(sidecar.run, call("rig__sleep", {"seconds": 2}))
        with pytest.raises(Exception, match=r"(?i)time"):
            Chat(sidecar.client.with_options(timeout=1), stream=stream).say("Sleep.")
        assert "from" in json.loads(other.result()[0])
    assert len(eventually(lambda: rig.received("notifications/cancelled"))) == 1
    time.sleep(0.2)
    assert len(model.requests) == 1
    assert json.loads(sidecar.run(call("rig__process"))[0])["pid"] == before


def test_a_client_that_leaves_ends_the_upstream_request(sidecar, model):
    async def slow(body):
        await asyncio.sleep(30)

    model.script(slow)
    with pytest.raises(openai.APITimeoutError):
        Chat(sidecar.client.with_options(timeout=0.5)).say("Think.")
    assert eventually(lambda: model.abandoned) == 1


def test_a_stream_is_kept_alive_while_tools_run(sidecar, model):
    model.script(calls(call("rig__sleep", {"seconds": 11})), Says("Rested."))
    request = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Sleep long."}]}
    text = sidecar.http.post("/v1/chat/completions", json=request).text
    assert text.index(": keep-alive\n\n") < text.index("Rested.")
