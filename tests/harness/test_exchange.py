"""Requests, responses, and the backends that speak them."""

import json
import shlex
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from msgspec.structs import replace
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import backproof
from backproof.exchange import messages
from backproof.exchange.export import export_requests
from backproof.exchange.requests import encode_request, file_name, request_id
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.case import prepare

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/exchange.schema.json").read_text())

# Knows only what docs/exchange.md says. It runs plain SGD, and misbehaves on request.
RUNNER = """
    import json, os, signal, subprocess, sys, time
    from safetensors import safe_open
    from safetensors.numpy import load_file, save_file

    mood, request, response = sys.argv[1:]
    message = json.loads(safe_open(request, "numpy").metadata()["backproof"])
    if message["spec"]["id"] != "optimizer/sgd":
        print("warming up")
        if mood == "hang":
            time.sleep(100)
        if mood == "signal":
            os.kill(os.getpid(), signal.SIGKILL)
        if mood == "daemon":
            subprocess.Popen(["sleep", "100"])
        print("only plain SGD", file=sys.stderr)
        sys.exit({"status": 3, "nothing": 0}.get(mood, 77))
    given, out = load_file(request), {}
    for name in [name.removeprefix("initial/") for name in given if name.startswith("initial/")]:
        w = given[f"initial/{name}"]
        for n, step in enumerate(message["spec"]["steps"]):
            w = w - step["learning_rate"] * given[f"{n}/{name.replace('weight', 'grad')}"]
            out[f"{n}/{name}"] = w
    save_file(out, response, {"backproof": json.dumps({"request": message["request"]})})
"""


def metadata(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["backproof"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mood", "status", "said"),
    [
        ("calm", "unsupported", "only plain SGD"),
        ("daemon", "unsupported", "only plain SGD"),
        ("status", "error", "exited with status 3"),
        ("nothing", "error", "no response"),
        ("signal", "crash", "SIGKILL"),
        ("hang", "timeout", "no answer"),
    ],
)
def test_what_a_program_does_costs_one_case(
    check, write, tmp_path, monkeypatch, mood, status, said
):
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    command = shlex.join([sys.executable, "-u", str(write("my runner.py", RUNNER)), mood])
    limit = 5 if mood == "hang" else 60
    done = check(f"cmd:{command}", "lstm/basic", "optimizer/sgd", "--timeout", limit)
    first, second = done.report["results"]
    assert (first["status"], second["status"]) == (status, "pass")
    assert said in first["message"]
    assert "warming up" in first["output"]
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    "name", ["cmd:", "cmd:./absent", "cmd:'open", "results:absent", "results:"]
)
def test_a_backend_that_is_not_there_is_refused(name):
    with pytest.raises(backproof.BackproofError):
        backproof.load_backend(name)


@pytest.mark.slow
def test_no_shell_is_run_and_echoing_the_request_does_not_pass(check, tmp_path):
    assert check("cmd:true ; touch made", "lstm/basic").returncode == 1
    assert not (tmp_path / "made").exists()
    assert check("cmd:cp", "lstm/basic").report["results"][0]["status"] == "error"


@pytest.fixture
def respond(suite, tmp_path):
    """Answer an exported request with its own expected values, and judge that."""

    def run(id="lstm/basic", dtype="float32", tensors=dict, message=dict, data=bytes):
        export_requests(suite, [id], [dtype], tmp_path, with_expected=True)
        request, response = (tmp_path / file_name(id, dtype, k) for k in ("request", "response"))
        given = load_file(request)
        answer = {name: given[f"expected/{name}"] for name in metadata(request)["expected"]}
        head = message({"request": metadata(request)["request"]})
        save_file(tensors(answer), response, {"backproof": json.dumps(head)})
        response.write_bytes(data(response.read_bytes()))
        golden = suite.load(id)
        backend = backproof.load_backend(f"results:{tmp_path}")
        return judge(golden, replay(backend, golden.case, dtype), dtype)

    return run


@pytest.mark.parametrize("id", ["model/lstm-softmax-adam", "optimizer/adam-transposed-weight"])
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_right_response_passes(respond, id, dtype):
    assert respond(id, dtype).status == "pass"


@pytest.mark.parametrize(
    ("changes", "status", "said"),
    [
        ({"message": lambda m: {"request": "0" * 64}}, "error", "another request"),
        ({"message": lambda m: {}}, "error", "metadata is invalid"),
        ({"message": lambda m: m | {"unsupported": "later"}}, "unsupported", "later"),
        ({"tensors": lambda t: {}}, "fail", "is missing"),
        ({"tensors": lambda t: {k: -v for k, v in t.items()}}, "fail", "lstm/output/y"),
        ({"tensors": lambda t: t | {"9/loss": np.ones(1)}}, "error", "a step's number"),
        ({"tensors": lambda t: t | {"0/loss": np.ones(1)}}, "error", "declares no tensor"),
        ({"data": lambda d: d[:-1]}, "error", "not a readable"),
        ({"data": lambda d: b""}, "error", "not a readable"),
        ({"data": lambda d: d + bytes(2 << 20)}, "error", "this case needs under"),
    ],
)
def test_a_bad_response_never_passes(respond, changes, status, said):
    result = respond(**changes)
    assert (result.status, said in result.message) == (status, True), result.message


def test_a_missing_response_fails_the_run(check, respond):
    respond()
    done = check("results:.", "lstm/basic", "gru/basic")
    assert (done.returncode, done.report["summary"]["pass"]) == (1, 1)


def test_a_request_holds_true_values_and_no_answers(suite, tmp_path):
    id = "optimizer/adam-transposed-weight"
    export_requests(suite, [id], ["float32"], tmp_path, with_expected=False)
    path = tmp_path / file_name(id, "float32", "request")
    tensors = load_file(path)
    for name, weight in suite.load(id).case.weights.items():
        assert np.array_equal(tensors[f"initial/{name}"], weight)
    assert "expected" not in metadata(path)
    assert not any("expected" in name for name in tensors)


def test_the_id_depends_on_what_is_asked_and_nothing_else(suite):
    case = prepare(suite.load("lstm/basic").case, "float32")
    first = request_id(case, "float32")
    assert request_id(replace(case, about="reworded"), "float32") == first
    node = replace(case.nodes[0], options=case.nodes[0].options | {"activation": "relu"})
    assert request_id(replace(case, nodes=(node,)), "float32") != first
    case.steps[0].tensors["lstm/input/x"][0, 0, 0] += 1
    assert request_id(case, "float32") != first


def test_the_published_schema_is_current_and_fits_each_family(suite, tmp_path):
    assert json.loads(json.dumps(messages.schema())) == SCHEMA, "run `make docs`"
    validator = jsonschema.Draft202012Validator(SCHEMA)
    validator.validate({"request": "abc", "unsupported": "why"})
    for id in {id.split("/")[0]: id for id in suite.ids}.values():
        case = prepare(suite.load(id).case, "float32")
        (tmp_path / "request").write_bytes(encode_request(case, "float32"))
        message = metadata(tmp_path / "request")
        validator.validate(message)
    message["spec"]["nodes"][0]["options"]["unheard_of"] = 1
    assert not validator.is_valid(message)
