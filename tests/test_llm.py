"""The LLM layer against scripted faults on loopback."""

import asyncio
import json
import re
from collections import Counter
from itertools import count

import pytest

from benchmarks.scripted_server import Answer, completion, serve
from instruct_stab.corpus.records import InputError
from instruct_stab.llm.budget import Budget, Price
from instruct_stab.llm.chat import Failure, Request, StopRun
from instruct_stab.llm.endpoint import find_key
from instruct_stab.llm.model import open_model


def questions(number):
    return [Request((("user", str(index)),)) for index in range(number)]


def ask(server, requests, **options):
    return open_model("model", server.url, **options).ask(requests, lambda text, _: text)


def echo(call):
    return completion(call.last_message)


def error(status, code, **headers):
    return Answer({"error": {"message": "No.", "code": code}}, status, headers)


@pytest.mark.parametrize(
    "answer",
    [
        completion("<think>secret</think>\n\nYes"),
        completion("secret</think>Yes"),
        completion("Yes", reasoning_content="secret"),
        completion("Yes", reasoning="secret"),
        completion([{"type": "thinking", "thinking": "secret"}, {"type": "text", "text": "Yes"}]),
    ],
)
def test_reasoning_never_reaches_the_answer(answer):
    with serve(lambda call: answer) as server:
        assert ask(server, questions(1)) == ["Yes"]


@pytest.mark.parametrize(
    "answer",
    [
        *(
            completion("Yes", f)
            for f in ("length", "content_filter", "tool_calls", "insufficient_system_resource", None)
        ),
        completion("<think>Yes, I think"),
        completion("", reasoning_content="Yes"),
        completion("Yes</think>"),
        completion(None, refusal="I can't."),
        Answer({"choices": []}),
        Answer(["Yes"]),
        error(400, "context_length_exceeded"),
    ],
)
def test_an_unusable_reply_is_a_counted_failure_and_never_cached(answer):
    with serve(lambda call: answer) as server:
        model = open_model("model", server.url)
        for _ in range(2):
            assert isinstance(model.ask(questions(1), lambda text, _: text)[0], Failure)
    assert len(server.calls) == model.usage.failed == 2


def test_each_sample_has_its_own_entry_and_a_rerun_makes_no_call():
    numbers, votes = count(), [Request((("user", "?"),), sample=vote) for vote in (0, 1, 2, 2)]
    with serve(lambda call: completion(str(next(numbers)))) as server:
        first = ask(server, votes)
        assert ask(server, votes) == first and len(set(first)) == len(server.calls) == 3
        assert ask(server, votes, extra={"top_p": 0.5}) != first
    assert not {"n", "seed", "response_format", "logprobs"} & server.calls[0].json.keys()


@pytest.mark.parametrize(
    "answer",
    [
        error(401, "invalid_api_key"),
        error(402, "balance"),
        error(404, "model_not_found"),
        error(429, "credit_balance_exhausted", **{"Retry-After": "1"}),
        error(429, "organization_usage_limit_exceeded"),
        Answer({"error": {"type": "insufficient_quota"}}, 429),
        Answer([{"error": {"message": "API key not valid.", "status": "INVALID_ARGUMENT"}}], 400),
    ],
)
def test_billing_and_key_errors_stop_at_once_and_keep_finished_work(answer):
    funds = {"calls": 5}
    with serve(lambda call: echo(call) if int(call.last_message) < funds["calls"] else answer) as server:
        with pytest.raises(StopRun, match="Finished calls are kept"):
            ask(server, questions(100), concurrency=1)
        assert len(server.calls) == 6
        funds["calls"] = 100
        assert ask(server, questions(100)) == [str(number) for number in range(100)]
    assert len(server.calls) == 101


def test_rate_limits_slow_the_calls_and_lose_none():
    def limited(call):
        return error(429, "rate_limit_exceeded", **{"retry-after-ms": "20"}) if server.in_flight > 4 else echo(call)

    with serve(limited, 0.03) as server:
        assert ask(server, questions(120)) == [str(number) for number in range(120)]
    assert server.most_in_flight > 4 and len(server.calls) < 240


def test_passing_errors_are_retried_and_a_silent_server_times_out():
    tries = Counter()

    def flaky(call):
        tries[call.last_message] += 1
        return echo(call) if tries[call.last_message] > 2 else error(503, "busy", **{"Retry-After": "0"})

    with serve(flaky) as server:
        assert ask(server, questions(3)) == ["0", "1", "2"]
    with serve(echo, 1) as server:
        assert "timed out" in ask(server, questions(1), timeout_seconds=0.05)[0].reason


@pytest.mark.parametrize("answer", [error(500, "down", **{"Retry-After": "0"}), completion("Hm", "length")])
def test_a_server_that_fails_everything_is_not_sent_everything(answer):
    with serve(lambda call: answer) as server:
        assert all(isinstance(result, Failure) for result in ask(server, questions(2000)))
    assert len(server.calls) < 400


def test_an_outage_stops_the_run_but_rows_that_always_fail_do_not():
    with serve(lambda call: echo(call) if int(call.last_message) < 5 else fault) as server:
        fault = Answer({"error": "Your input was flagged by moderation"}, 403)
        for _ in range(2):
            assert ask(server, questions(200), concurrency=4)[:5] == list("01234")
        fault = error(500, "down", **{"Retry-After": "0"})
        with pytest.raises(StopRun, match="in a row"):
            ask(server, questions(200), concurrency=4)


def test_an_abandoned_call_counts_against_the_cap_and_is_not_repeated():
    with serve(echo, 0.5) as server, pytest.raises(StopRun, match="spending cap"):
        ask(server, questions(10), price=Price(0, 1000), budget=Budget(0.05), max_tokens=20, timeout_seconds=0.2)
    assert len(server.calls) == 2


def test_a_token_limit_that_is_too_large_is_lowered_not_dropped():
    def small(call):
        return Answer({"error": "max_tokens is too large"}, 400) if call.json["max_tokens"] > 3000 else echo(call)

    with serve(small) as server:
        assert ask(server, questions(1)) == ["0"]
    assert server.calls[-1].json["max_tokens"] == 2048


def test_refused_fields_are_renamed_or_dropped():
    def strict(call):
        refused = [name for name in ("max_tokens", "temperature") if name in call.json]
        return Answer({"error": {"message": f"Unsupported: '{refused[0]}'"}}, 400) if refused else echo(call)

    with serve(strict) as server:
        assert ask(server, questions(20)) == [str(number) for number in range(20)]
    assert "max_completion_tokens" in server.calls[-1].json


def test_the_cap_is_never_passed_and_a_higher_one_resumes():
    price, budget = Price(0, 1000), Budget(0.25)  # two cents a call
    with serve(echo, 0.01) as server:
        with pytest.raises(StopRun, match="spending cap"):
            ask(server, questions(50), price=price, budget=budget, max_tokens=20)
        assert len(server.calls) == 12 and budget.spent == pytest.approx(0.24)
        ask(server, questions(50), price=price, budget=Budget(1), max_tokens=20)
        assert len(server.calls) == 50
        with pytest.raises(InputError, match="needs the price"):
            ask(server, questions(1), budget=Budget(1))


def test_it_works_inside_a_running_event_loop():
    async def cell():
        return ask(server, questions(2))

    with serve(echo) as server:
        assert asyncio.run(cell()) == ["0", "1"]


def test_a_providers_key_goes_to_that_provider_only(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    assert find_key("verifier", "https://api.openai.com/v1") == "for-openai"
    assert find_key("verifier", "https://other.example/v1") == ""
    with pytest.raises(InputError, match="DEEPSEEK_API_KEY"):
        find_key("verifier", "https://api.deepseek.com")


class Batches:
    "Enough of the Batch API: replies in reverse order, one cut off, one a 400 without `error`, and one missing."

    def __init__(self):
        self.files, self.reachable = [], True

    def __call__(self, call):
        if call.path == "/v1/files":
            self.files.append([json.loads(line) for line in re.findall(rb'\{"custom_id".*', call.body)])
            return Answer({"id": str(len(self.files) - 1)})
        if call.path == "/v1/batches":
            return Answer({"id": call.json["input_file_id"], "status": "validating"})
        number = call.path.split("/")[3]
        if not self.reachable:
            return error(401, "invalid_api_key")
        if call.path.startswith("/v1/batches/"):
            return Answer({"id": number, "status": "expired", "output_file_id": number})
        lines = []
        for request in reversed(self.files[int(number)]):
            text = request["body"]["messages"][0]["content"]
            answer = {"1": completion("cut", "length"), "2": error(400, "bad")}.get(text, completion(text))
            answer = (
                error(400, "unsupported temperature") if "temperature" in request["body"] and text == "9" else answer
            )
            response = {"status_code": answer.status, "body": answer.body}
            lines += [json.dumps({"custom_id": request["custom_id"], "response": response, "error": None})] * (
                text != "3"
            )
        return Answer("\n".join(lines).encode())


def test_a_batch_is_paid_for_once_and_its_bad_lines_are_failures():
    with serve(batches := Batches()) as server:
        batches.reachable = False
        with pytest.raises(StopRun, match="Run again to collect"):
            ask(server, questions(5), batch=True)
        batches.reachable = True
        model = open_model("model", server.url, batch=True, price=Price(0, 1000))
        answers = model.ask(questions(6), lambda text, _: text)
        assert [a if isinstance(a, str) else None for a in answers] == ["0", None, None, None, "4", "5"]
        assert model.usage.failed == 3 and model.usage.dollars == pytest.approx(4 * 0.01)
        ask(server, questions(6), batch=True)
    assert [len(file) for file in batches.files] == [5, 1, 3]


def test_batch_lines_refused_over_a_field_are_sent_again_without_it():
    with serve(Batches()) as server:
        assert ask(server, questions(10)[8:], batch=True) == ["8", "9"]
