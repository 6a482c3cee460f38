"""The expected figures are genai-prices' own, asked for by its names for the provider and the model."""

from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from engine.steps import ModelCall
from loopsight.runtime.prices import Price, Pricer

WHEN = 1_798_000_000
SONNET = "claude-sonnet-4-5-20250929"
LLAMA = "llama-3.3-70b-versatile"


def price(model, provider="", server="", table=None, **fields):
    fields = {"input_tokens": 100_000, "output_tokens": 1000} | fields
    call = ModelCall(WHEN, "s", "c", "a", model=model, provider=provider, server=server, **fields)
    Pricer(table or {}).price([call])
    return call.usd


def listed(provider, model):
    usage, when = Usage(input_tokens=100_000, output_tokens=1000), datetime.fromtimestamp(WHEN, UTC)
    return pytest.approx(
        float(calc_price(usage, model, provider_id=provider, genai_request_timestamp=when).total_price)
    )


@pytest.mark.parametrize(
    ("call", "entry"),
    [
        (("gpt-oss-120b", "cerebras"), ("cerebras", "gpt-oss-120b")),
        (("gpt-oss-120b", "Cerebras.chat"), ("cerebras", "gpt-oss-120b")),
        (("openai/gpt-oss-120b", "cerebras"), ("cerebras", "gpt-oss-120b")),
        (("cerebras/gpt-oss-120b", "openai"), ("cerebras", "gpt-oss-120b")),
        (("gpt-oss-120b", "openai", "api.cerebras.ai:443"), ("cerebras", "gpt-oss-120b")),
        (("gpt-oss-120b", "cerebras", "api.openai.com"), ("cerebras", "gpt-oss-120b")),
        (("gpt-oss-120b", "groq"), ("groq", "openai/gpt-oss-120b")),
        (("openai/gpt-oss-120b", "groq.chat"), ("groq", "openai/gpt-oss-120b")),
        (("groq/openai/gpt-oss-120b", "gcp.vertex.agent"), ("groq", "openai/gpt-oss-120b")),
        (
            ("accounts/fireworks/models/gpt-oss-120b", "fireworks_ai"),
            ("fireworks", "accounts/fireworks/models/gpt-oss-120b"),
        ),
        ((LLAMA, "groq"), ("groq", LLAMA)),
        ((LLAMA, "openai", "api.groq.com"), ("groq", LLAMA)),
        (("ft:gpt-4o-mini-2024-07-18:acme::a1B2",), ("openai", "ft:gpt-4o-mini-2024-07-18")),
        (("ft:gpt-4o-2024-08-06:acme:bot:a1B2", "openai"), ("openai", "ft:gpt-4o-2024-08-06")),
        (("openai/ft:gpt-4o-2024-08-06:acme:bot:a1B2",), ("openai", "ft:gpt-4o-2024-08-06")),
        ((f"us.anthropic.{SONNET}-v1:0", "aws.bedrock"), ("aws", f"us.anthropic.{SONNET}-v1:0")),
        ((f"us.anthropic.{SONNET}-v1:0", "anthropic"), ("aws", f"us.anthropic.{SONNET}-v1:0")),
        ((f"bedrock/converse/global.anthropic.{SONNET}-v1:0",), ("aws", f"global.anthropic.{SONNET}-v1:0")),
        (
            (f"arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.{SONNET}-v1:0", "amazon-bedrock"),
            ("aws", f"eu.anthropic.{SONNET}-v1:0"),
        ),
        (("amazon.nova-pro-v1:0", "amazon_bedrock"), ("aws", "amazon.nova-pro-v1:0")),
        (("claude-sonnet-4-5@20250929", "gcp.vertex_ai"), ("google", "claude-sonnet-4-5")),
        (("publishers/google/models/gemini-2.5-pro", "gcp.gen_ai"), ("google", "gemini-2.5-pro")),
        (("models/gemini-2.5-flash", "google_genai"), ("google", "gemini-2.5-flash")),
        (("gpt-4o", "azure.ai.openai"), ("azure", "gpt-4o")),
        (("phi-4", "az.ai.inference"), ("azure", "phi-4")),
        (("phi-4", "openai", "acme.openai.azure.com"), ("azure", "phi-4")),
        (("grok-4", "x_ai"), ("x-ai", "grok-4")),
        (("gpt-4o", "mock"), ("openai", "gpt-4o")),
        (("gpt-4o", "groq"), ("openai", "gpt-4o")),
        ((SONNET, "openai", "localhost:4000"), ("anthropic", SONNET)),
        (("gpt-oss-120b", "openai", "127.0.0.1:4000"), ("openai", "gpt-oss-120b")),
        (("gpt-4o", "local", "localhost:1234"), ("openai", "gpt-4o")),
        ((SONNET, "ollama", "localhost:11434"), ("anthropic", SONNET)),
    ],
)
def test_a_model_costs_what_its_provider_charges(call, entry):
    assert price(*call) == listed(*entry)


@pytest.mark.parametrize(
    "call",
    [
        ("gpt-oss-120b", "ollama"),
        ("gpt-oss:20b", "Ollama.chat"),
        ("deepseek-r1", "openai", "localhost:11434"),
        ("mistral", "openai", "gpu-box:11434"),
        ("ollama_chat/llama3.1", "gcp.vertex.agent"),
        ("openai/gpt-oss-20b", "lmstudio"),
        ("hf.co/x/Qwen3-Claude-Distill-GGUF", "ollama"),
        ("openai/gpt-oss-120b:free", "openrouter"),
        ("acme/new:free", "openai", "openrouter.ai"),
    ],
)
def test_a_local_model_is_free_and_not_unpriced(call):
    assert price(*call) == 0


@pytest.mark.parametrize(
    "call",
    [
        ("acme:120b-cloud", "ollama"),
        ("acme", "ollama", "ollama.com"),
        *(("acme", provider) for provider in ("ollama-cloud", "local-litellm", "local_proxy", "vllm-gateway")),
        ("ollama_cloud/acme", "openai", "localhost:11434"),
        ("claude-sonata-9", "ollama"),
        ("anthropic/claude-sonata-9", "openai", "localhost:11434"),
        ("gpt-9", "local-gateway"),
        ("ft:gpt-4.1-mini-2025-04-14:acme::a1",),
        ("ft:open-mistral-7b:587a:20240514:7e77", "mistral_ai"),
        ("gpt-4.1-2025-04-14.ft-0e20", "azure.ai.openai"),
    ],
)
def test_a_hosted_model_that_is_not_listed_is_unpriced(call):
    assert price(*call) is None


WRITES = {"output_tokens": 0, "cache_write_tokens": 100_000, "cache_write_1h_tokens": 40_000}


def test_one_hour_cache_writes_have_their_own_rate():
    assert price(SONNET, **WRITES) == pytest.approx(0.06 * 3.75 + 0.04 * 6)
    assert price("m", table={"m": Price(1, 1, cache_write=2, cache_write_1h=5)}, **WRITES) == pytest.approx(0.32)
    assert price("m", table={"m": Price(1, 1, cache_write=2)}, **WRITES) == pytest.approx(0.2)


def test_the_users_price_for_a_provider_beats_that_for_any():
    table = {"m": Price(10, 0), "groq/*": Price(20, 0), "aws/m": Price(30, 0), "llm.internal:8000/m": Price(40, 0)}
    calls = [("", ""), ("Groq.chat", ""), ("openai", "api.groq.com"), ("aws.bedrock", ""), ("", "llm.internal:8000")]
    assert [price("m", *call, table) for call in calls] == [1, 2, 2, 3, 4]
    assert price("m", "ollama", table={"ollama/*": Price(10, 0)}) == 1


def test_a_total_is_not_priced_as_one_long_prompt():
    long = {"input_tokens": 300_000, "output_tokens": 0}
    assert (price(SONNET, **long), price(SONNET, summed=True, **long)) == pytest.approx((1.8, 0.9))
    assert price("gpt-5.4", input_tokens=4_000_000, output_tokens=0) == pytest.approx(10)


@pytest.mark.parametrize(
    ("model", "fields", "usd"),
    [
        ("claude-opus-4-8", {}, 0.525),
        ("claude-opus-4-8", {"fast": True}, 1.05),
        ("claude-opus-4-6", {"fast": True}, 3.15),
        ("anthropic/claude-opus-4.8-fast", {"fast": True, "provider": "openrouter"}, 1.05),
        ("claude-opus-4-8", {"fast": True, "us_only": True, "web_searches": 5}, 1.205),
        ("claude-opus-4-8", {"fast": True, "usd": 0.7}, 0.7),
    ],
)
def test_surcharges_are_added_unless_the_cost_is_stated(model, fields, usd):
    assert price(model, **fields) == pytest.approx(usd)
