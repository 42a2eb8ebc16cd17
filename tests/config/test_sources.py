"""Files, folders, presets and hub ids."""

import json
import sys
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import MappingProxyType

import huggingface_hub
import numpy as np
import pytest

from ropespec.spec.axes import Axial, MRope
from ropespec.spec.config.presets import preset_names
from ropespec.spec.config.reader import read_model
from ropespec.spec.config.sources import MAX_DEPTH
from ropespec.spec.rope import Rope
from ropespec.spec.scalings import Linear, Llama3, Yarn
from ropespec.spec.validation import InputError

CONFIG = {"head_dim": 64, "rope_theta": 5e5}
EXPECTED = Rope(64, 5e5)


def published(head_dim, base, context, pairing="half", **more):
    return Rope(head_dim, base, pairing, max_position_embeddings=context, **more)


PRESETS = {
    "smollm2-135m": published(64, 1e5, 8192),
    "pythia-70m": published(64, 1e4, 2048, rotary_dim=16),
    "llama-2-7b": published(128, 1e4, 4096),
    "llama-3-8b": published(128, 5e5, 8192),
    "llama-3.1-8b": published(128, 5e5, 131_072, scaling=Llama3(8, 8192, 1, 4)),
    "llama-3.2-1b": published(64, 5e5, 131_072, scaling=Llama3(32, 8192, 1, 4)),
    "mistral-7b-v0.3": published(128, 1e6, 32_768),
    "qwen2.5-7b": published(128, 1e6, 32_768),
    "qwen2.5-7b-1m": published(128, 1e7, 1_010_000),
    "qwen3-8b": published(128, 1e6, 40_960),
    "qwen2-vl": published(128, 1e6, 32_768, axes=MRope((16, 24, 24))),
    "qwen3-vl": published(128, 5e6, 262_144, axes=MRope((24, 20, 20), interleaved=True)),
    "deepseek-v3": published(
        192,
        1e4,
        163_840,
        "interleaved",
        rotary_dim=64,
        window="trailing",
        output="deinterleaved",
        scaling=Yarn(40, 4096, mscale=1, mscale_all_dim=1),
    ),
    "phi-2": published(80, 1e4, 2048, rotary_dim=32),
    "gemma-3-4b": published(256, 1e6, 131_072, scaling=Linear(8)),
    "gpt-oss": published(64, 150_000, 131_072, scaling=Yarn(32, 4096, truncate=False)),
    "gpt-j": published(256, 1e4, 2048, "interleaved", rotary_dim=64),
    "glm-4": published(128, 1e4, 131_072, "interleaved", rotary_dim=64),
    "flux.1": published(128, 1e4, None, "interleaved", axes=Axial((16, 56, 56))),
}


# The status and the error code with which the hub refuses each of these, and any other name.
REFUSALS = {
    "meta-llama/Llama-3.1-8B": (401, "GatedRepo"),
    "owner/not-granted": (403, "GatedRepo"),
    "owner/no-config": (404, "EntryNotFound"),
    "owner/mistral": (404, "EntryNotFound"),
    "owner/forbidden": (403, ""),
}


@pytest.fixture
def hub_requests(monkeypatch, tmp_path):
    """The real client, and a stand-in for the hub that holds only two models."""
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(name := self.path[1:].partition("/resolve/")[0])
            refusal = REFUSALS.get(name, (401, "RepoNotFound"))
            held = name == "owner/model" or self.path == "/owner/mistral/resolve/main/params.json"
            status, code = (200, "") if held else refusal
            body = json.dumps(CONFIG).encode()
            self.send_response(status)
            headers = {"X-Error-Code": code, "X-Repo-Commit": "a" * 40, "ETag": '"b"'}
            for key, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        options = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        download = partial(huggingface_hub.hf_hub_download, cache_dir=tmp_path / "hub", **options)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.chdir(tmp_path)
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield requests
        server.shutdown()


@pytest.mark.parametrize("name", preset_names())
def test_presets(name):
    model = read_model(name.upper())
    assert model.layer("full_attention").rope == PRESETS[name]
    assert (model.name, model.assumptions, model.layers[0].mla) == (name, (), "deepseek" in name)
    assert model.source


@pytest.mark.network
@pytest.mark.parametrize(
    ("repo_id", "preset"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2-135m"),
        ("EleutherAI/pythia-70m", "pythia-70m"),
    ],
)
def test_real_configs(repo_id, preset):
    model = read_model(repo_id)
    assert (model.layer().rope, model.assumptions) == (PRESETS[preset], ())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_or_its_folder_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(CONFIG, indent=2), encoding, newline="\r\n")
    assert {Rope.from_config(source) for source in (path, str(path), tmp_path)} == {EXPECTED}


def test_any_mapping_with_numpy_values():
    config = {"head_dim": np.int64(64), "rope_theta": np.float32(5e5), "dtype": object()}
    assert Rope.from_config(MappingProxyType(config)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"head_dim": 64,}', "line 1 column 17"),
        (b"\x80\x81\xfe", "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"rope_scaling": {}, "rope_scaling": null}', "rope_scaling appears twice"),
        (b'{"a":' * (MAX_DEPTH + 1) + b"0" + b"}" * (MAX_DEPTH + 1), "levels deep"),
        (b"[" * 100_000, "levels deep"),
        (b'{"head_dim": ' + b"9" * 5000 + b"}", "not valid JSON"),
    ],
    ids=range(8),
)
def test_bad_files(tmp_path, content, words):
    (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(InputError, match=words):
        read_model(tmp_path)


def test_a_file_of_weights_is_not_read_whole(tmp_path):
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.truncate(32 * 2**20 + 1)
    with pytest.raises(InputError, match="too large"):
        read_model(file.name)


def test_a_dict_that_holds_itself():
    config = dict(CONFIG)
    config["text_config"] = config
    with pytest.raises(InputError, match="cannot be written as JSON"):
        read_model(config)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("models/config.json", "no such file"),
        ("./missing", "no such file"),
        ("a/b/c", "no such file"),
        ("C:\\models\\llama", "no such file"),
        ("checkpoints/step-9", "no such file"),
        ("checkpoints", "config.json: No such file"),
        ("llama3.1-8b", "did you mean the preset llama-3.1-8b"),
        ("gpt2", "gpt2 has no RoPE"),
        ("zzz", "the presets are smollm2-135m"),
        ("nul\0byte", "not a file"),
        ("", "empty"),
        (7, "not int"),
    ],
)
def test_names_that_never_reach_the_hub(hub_requests, tmp_path, name, words):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match=words):
        read_model(name)
    assert hub_requests == []


def test_a_hub_id(hub_requests):
    assert Rope.from_config("owner/model") == Rope.from_config("owner/mistral") == EXPECTED


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("meta-llama/Llama-3.1-8B", "is gated.*`hf auth login`.*HF_TOKEN.*preset llama-3.1-8b"),
        ("owner/not-granted", "is gated: ask for access"),
        ("owner/missing", "no such model: check the name, and if it is private, log in"),
        ("owner/no-config", "has no config.json"),
        ("owner/forbidden", "403 Forbidden.*token has the correct permissions"),
    ],
)
def test_the_hub_s_reason_is_given(hub_requests, name, words):
    with pytest.raises(InputError, match=words):
        read_model(name)


def test_a_hub_id_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match=r'pip install "\.\[hub\]"'):
        read_model("owner/model")
