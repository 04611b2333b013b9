"""Real weights. The models are too small to trade well: these tests show that every reply is valid."""

import json
import os
import socket
import subprocess
import time
import urllib.request

import pytest

from harness_factory import Harness
from harness_factory.campaign import run
from harness_factory.language.schema import Offer, read_mutation
from harness_factory.language.spec import object_schema
from harness_factory.llm.backends import ModelError, Request
from harness_factory.llm.models import Models
from harness_factory.llm.procedures import make_reply_shape
from harness_factory.llm.store import Journal
from lob_gym import SettingError

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def local_extra():
    for package in ("torch", "transformers", "llguidance"):
        pytest.importorskip(package)


def valid_campaign(folder, model, **settings):
    campaign = run.evolve(out=folder, agent=model, factory=model, classic=True, **settings)
    calls = Journal(folder).calls.values()
    assert [call.reply.completion.text for call in calls if call.fault] == []
    assert {call.harness is None for call in calls} == {True, False}
    assert {record.status for record in campaign.lineage} == {"PROMOTED"}
    return campaign


@pytest.mark.usefixtures("local_extra")
@pytest.mark.slow
def test_a_real_model_is_both_agent_and_factory(tmp_path, monkeypatch):
    settings = {"harness": Harness(decide="COMPARE_ACTIONS"), "budget": {"generations": 2}}
    first = valid_campaign(tmp_path / "first", f"local:{SMOL}", **settings)
    assert len(first.lineage) == 3
    monkeypatch.setattr("harness_factory.llm.backends.local.LocalBackend.load", None)
    assert valid_campaign(tmp_path / "again", f"local:{SMOL}", **settings).lineage == first.lineage


@pytest.mark.slow
@pytest.mark.usefixtures("local_extra")
def test_the_decoder_reuses_its_prefix_and_knows_its_limits():
    from harness_factory.llm.backends.decoding import Decoder

    decoder = Decoder(SMOL)
    shape = make_reply_shape("choose", ("JOIN", "CROSS"))
    request = Request("You place limit orders. " * 10, ("Choose.",), shape.model_json_schema())
    lengths = []
    forward = decoder._forward
    decoder._forward = lambda tokens, past: lengths.append(len(tokens)) or forward(tokens, past)
    cold = decoder.complete(request, 50)
    cold_lengths = list(lengths)
    lengths.clear()
    assert decoder.complete(request, 50) == cold
    assert lengths == cold_lengths[1:]
    assert cold_lengths[0] > 50
    assert shape.model_validate_json(cold.text).action in ("JOIN", "CROSS")
    assert decoder.complete(request, 1).fault == "cut off"
    with pytest.raises(ModelError, match="reads 8,192 tokens"):
        decoder.complete(Request("1" * 9000, ("Choose.",), request.schema), 50)


@pytest.mark.slow
@pytest.mark.usefixtures("local_extra")
def test_a_real_model_writes_a_legal_guard():
    from harness_factory.llm.backends.decoding import Decoder

    schema = object_schema({"mutation": Offer([], [], ["MOVE", "GAP"], ["IMBALANCE"]).schema()})
    reply = Decoder(SMOL).complete(Request("You trade.", ("Cross if IMBALANCE > 0.7.",), schema), 300)
    fields = {name: str(value) for name, value in json.loads(reply.text)["mutation"].items()}
    assert len(read_mutation(fields).apply(Harness()).guards) == 1


@pytest.mark.usefixtures("local_extra")
def test_a_folder_is_known_by_its_files_and_must_hold_a_model(tmp_path, play):
    folder = tmp_path / "model"
    folder.mkdir()
    before = Models().model(f"local:{folder}").backend.identity
    with pytest.raises(SettingError, match="one mutation at a time"):
        Models({"tools": True}).factory(f"local:{folder}")
    (folder / "notes.txt").write_text("new weights")
    assert Models().model(f"local:{folder}").backend.identity != before
    with pytest.raises(ModelError, match="cannot be loaded"):
        play(f"local:{folder}")


@pytest.fixture
def llama_server():
    pytest.importorskip("openai")
    binary, weights = (os.environ.get(f"LOB_GYM_TEST_{name}") for name in ("LLAMA_SERVER", "GGUF"))
    if not (binary and weights):
        pytest.skip("LOB_GYM_TEST_LLAMA_SERVER and LOB_GYM_TEST_GGUF do not name a server and a model file")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c 8192 -np 1 -t 1 --no-webui --offline".split()
    with subprocess.Popen([binary, "-m", weights, *options], stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                except OSError:
                    time.sleep(0.2)
            assert process.poll() is None, "llama-server did not start"
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def test_llama_server_holds_both_roles_to_their_schemas(llama_server, tmp_path, play):
    llm = {"base_url": llama_server, "temperature": 0, "max_reply_tokens": 300, "timeout": 600}
    campaign = valid_campaign(tmp_path / "run", "openai:any", llm=llm, budget={"generations": 2})
    assert campaign.result.spend.tokens > 1000
    assert campaign.result.spend.dollars is None
    _, agent, _ = play("openai:any", **llm | {"max_reply_tokens": 2})
    assert agent.bad_replies == {"cut off": 1}
