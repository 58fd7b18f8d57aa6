"""`opgauge import` on a Hugging Face config.json and on a GGUF file."""

import codecs
import json
from pathlib import Path

import gguf
import pytest

from opgauge.files import load_job
from tests.support.commands import opgauge
from tests.support.gguf_files import write_gguf

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "vocab_size": 320}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LLAMA = SIZES | {"model_type": "llama", "num_key_value_heads": 2, "torch_dtype": "bfloat16"}
LENGTHS = ["--dim", "batch=1", "--dim", "tokens=20", "--dim", "context=50"]


def imported(name, *flags):
    ran = opgauge("import", name, "-o", "job.json", "--force", *flags)
    return ran, [case.title() for case in load_job("job.json").cases] if ran.status == 0 else None


def from_config(config, flags=LENGTHS):
    Path("config.json").write_text(json.dumps(config))
    return imported("config.json", *flags)


def holds(titles, *words):
    return any(set(words) <= set(title.split()) for title in titles)


def test_a_llama_decodes_and_prefills():
    ran, titles = from_config(LLAMA)
    assert titles[:10] == [
        "layernorm 1x64 bf16 eps=1e-06 rms=true beta=false",
        "rope 1x4x16 bf16 max_position=2047",
        "rope 1x2x16 bf16 max_position=2047",
        "attention 1x4x1x50x16 bf16 kv_heads=2",
        "glu 1x96 bf16 split=separate",
        *(f"matmul 1x{n} bf16 transpose_b=true" for n in ("64x64", "32x64", "96x64", "64x96")),
        "matmul 1x320x64 bf16 transpose_b=true",
    ]
    assert "attention 1x4x20x20x16 bf16 kv_heads=2 causal=true" in titles
    assert "matmul 20x96x64 bf16 transpose_b=true" in titles
    assert "note:" not in ran.out
    assert f"cases.3: {titles[3]}, from decode attention" in ran.out


def test_default_lengths_are_reported_and_fit_the_model():
    ran, titles = from_config(LLAMA | {"max_position_embeddings": 1000}, [])
    assert "taken as 1000; --dim context=N" in ran.out
    assert holds(titles, "1x4x512x512x16")


@pytest.mark.parametrize(
    ("family", "fields", "wanted"),
    [
        ("llama", {"rope_scaling": {"rope_type": "llama3"}}, ["rope tables=true"]),
        ("llama", {"rope_parameters": {"rope_theta": 5e5}}, ["rope theta=500000.0"]),
        ("mistral", {"sliding_window": 32}, ["1x4x1x50x16 causal=true window=32"]),
        ("mixtral", {"num_local_experts": 8}, ["topk 20x8 k=2", "matmul 5x192x64", "glu 5x192"]),
        ("qwen2", {}, ["matmul 1x32x64 bias=true"]),
        ("qwen2_moe", {"num_experts": 8, "shared_expert_intermediate_size": 32}, ["20x1x64"]),
        ("qwen3_moe", EXPERTS | {"mlp_only_layers": [0]}, ["glu 20x96", "glu 5x64"]),
        ("qwen3_moe", EXPERTS | {"decoder_sparse_step": 2}, ["matmul 20x64x96", "matmul 5x64x32"]),
        ("qwen3", {"head_dim": 32}, ["layernorm 1x2x32", "matmul 1x64x128"]),
        ("gemma", {"hidden_act": "gelu"}, ["one_plus_gamma=true", "activation=gelu_tanh"]),
        ("gemma2", {"query_pre_attn_scalar": 16}, ["1x4x1x50x256 scale=0.25 softcap=50.0"]),
        ("phi", {}, ["rope rotary_dim=8", "gelu_tanh(x)", "1x320x64 bias=true"]),
        ("gemma2", {}, ["extra-fuse 1x320 30.0 tanh(x"]),
        ("glm4", {}, ["rope 1x2x128 interleaved=true rotary_dim=64", "glu 1x192"]),
        ("granite", {"attention_multiplier": 0.5}, ["attention scale=0.5"]),
        ("olmo2", {}, ["layernorm 1x32 rms=true"]),
        ("cohere", {}, ["rope theta=500000.0 interleaved=true", "layernorm 1x64 beta=false"]),
        ("gpt_neox", {"rotary_emb_base": 500}, ["rope theta=500.0 rotary_dim=4", "1x192x64"]),
        ("gptj", {"rotary_dim": 8}, ["rope interleaved=true rotary_dim=8", "1x320x64 bias=true"]),
        ("gpt_bigcode", {}, ["attention kv_heads=1", "matmul 1x96x64 transpose_b=true"]),
        ("bloom", {}, ["1x4x20x20x16 causal=true mask_per=head", "1x256 gelu_tanh(x)"]),
        ("falcon", {"new_decoder_architecture": True, "num_kv_heads": 2}, ["matmul 1x128x64"]),
        ("opt", {"ffn_dim": 80, "word_embed_proj_dim": 32}, ["1x80 relu(x)", "matmul 1x320x32"]),
        ("phi3", {}, ["matmul 1x128x64", "matmul 1x192x64", "glu 1x192"]),
    ],
)
def test_what_sets_a_family_apart(family, fields, wanted):
    titles = from_config(LLAMA | {"model_type": family} | fields)[1]
    assert [words for words in wanted if not holds(titles, *words.split())] == []


def test_gpt2_has_its_own_names_and_untransposed_weights():
    config = {"model_type": "gpt2", "n_embd": 64, "n_head": 4, "n_inner": None, "vocab_size": 99}
    titles = from_config(config)[1]
    assert {"matmul 1x192x64 f32 bias=true", "matmul 20x64x256 f32 bias=true"} <= set(titles)
    assert not holds(titles, "rope")


@pytest.mark.parametrize(
    ("fields", "windows"),
    [
        ({"use_sliding_window": False}, {False}),
        ({"max_window_layers": 4}, {False}),
        ({"max_window_layers": 3}, {False, True}),
        ({"max_window_layers": 0}, {True}),
        ({"layer_types": ["sliding_attention"] * 4}, {True}),
        ({"model_type": "gemma3"}, {True}),
        ({"model_type": "gemma3", "sliding_window_pattern": 4}, {False, True}),
    ],
)
def test_only_the_kinds_of_layer_that_a_model_has_get_cases(fields, windows):
    qwen = {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 8}
    titles = from_config(LLAMA | qwen | {"num_hidden_layers": 4} | fields)[1]
    assert {"window=8" in title for title in titles if "attention" in title} == windows


def test_the_first_layer_of_modernbert_is_global():
    config = SIZES | {"model_type": "modernbert", "num_hidden_layers": 1}
    titles = from_config(config, LENGTHS[:4])[1]
    ropes = [title for title in titles if "rope" in title]
    assert ropes == ["rope 20x4x16 f32 theta=160000.0 max_position=8191"]


def test_latent_attention():
    fields = {"model_type": "deepseek_v3", "n_routed_experts": 8, "num_experts_per_tok": 2}
    fields |= {"moe_intermediate_size": 32, "kv_lora_rank": 24, "q_lora_rank": None}
    fields |= {"rope_scaling": {"type": "yarn", "factor": 40, "mscale_all_dim": 1}}
    ran, titles = from_config(LLAMA | fields)
    assert {
        "attention 1x4x1x50x192 bf16 scale=0.13523377 v_dim=128",
        "rope 1x1x64 bf16 interleaved=true tables=true",
        "matmul 1x88x64 bf16 transpose_b=true",
        "matmul 50x1024x24 bf16 transpose_b=true",
        "matmul 1x8x64 f32 transpose_b=true",
    } <= set(titles)
    assert "routing: it may choose by groups" in ran.out
    assert "also moves its pairs apart" in ran.out


def test_attention_with_sinks_is_skipped():
    ran, titles = from_config(LLAMA | {"model_type": "gpt_oss", "num_local_experts": 8})
    assert "attention: each head has a sink" in ran.out
    assert not holds(titles, "attention")
    assert {"matmul 10x192x64 bf16 bias=true", "softmax 20x4 bf16"} <= set(titles)


@pytest.mark.parametrize(
    ("fields", "activation"),
    [
        ({}, "extra-fuse 1x96 f32 relu(x)"),
        ({"feed_forward_proj": "gated-gelu"}, "glu 1x96 f32 activation=gelu_tanh split=separate"),
        ({"is_gated_act": True, "dense_act_fn": "silu"}, "glu 1x96 f32 split=separate"),
    ],
)
def test_t5_encodes_and_then_decodes(fields, activation):
    config = {"model_type": "t5", "d_model": 64, "num_heads": 4, "d_kv": 8, "d_ff": 96}
    titles = from_config(config | {"vocab_size": 99} | fields)[1]
    assert holds(titles, *activation.split())
    assert [title for title in titles if "attention" in title] == [
        "attention 1x4x20x20x8 f32 scale=1.0 mask=true mask_per=head",
        "attention 1x4x1x50x8 f32 scale=1.0 mask=true mask_per=head",
        "attention 1x4x1x20x8 f32 scale=1.0 mask=true mask_per=batch",
    ]


@pytest.mark.parametrize(
    ("family", "architecture", "lengths", "shapes"),
    [
        ("marian", "MarianMTModel", LENGTHS, ["4x20x20x16", "2x1x50x32", "2x1x20x32"]),
        ("bart", "BartModel", LENGTHS[:4], ["4x20x20x16", "2x20x20x32", "2x20x20x32"]),
        ("whisper", "", [], ["4x1500x1500x16", "2x1x448x32", "2x1x1500x32"]),
        ("whisper", "WhisperForAudioClassification", [], ["4x1500x1500x16"]),
    ],
)
def test_the_steps_of_an_encoder_with_a_decoder(family, architecture, lengths, shapes):
    config = {"model_type": family, "architectures": [architecture], "d_model": 64}
    config |= {"encoder_attention_heads": 4, "decoder_attention_heads": 2, "vocab_size": 99}
    titles = from_config(config | {"encoder_ffn_dim": 96, "decoder_ffn_dim": 80}, lengths)[1]
    assert [title.split()[1][2:] for title in titles if "attention" in title] == shapes


@pytest.mark.parametrize(
    ("family", "flags", "tokens"),
    [
        ("vit", [], 197),
        ("vit", ["--dim", "height=32"], 29),
        ("deit", [], 198),
        ("dinov2", [], 257),
        ("dinov2_with_registers", [], 201),
    ],
)
def test_an_image_has_a_token_for_each_patch(family, flags, tokens):
    ran, titles = from_config(SIZES | {"model_type": family}, flags)
    assert f"attention 1x4x{tokens}x{tokens}x16 f32" in titles
    assert "patch embedding: no built-in op is a convolution" in ran.out


def test_clip_has_two_towers_unless_it_classifies_images():
    text, image = "attention 1x8x77x77x64 f32 causal=true", "attention 1x12x50x50x64 f32"
    assert {text, image} <= set(from_config({"model_type": "clip"}, [])[1])
    config = {"model_type": "clip", "architectures": ["CLIPForImageClassification"]}
    assert {text, image} & set(from_config(config, [])[1]) == {image}


def test_an_empty_prompt_is_refused():
    assert "--dim: this model's sizes" in from_config(LLAMA, ["--dim", "tokens=0"])[0].err


def test_an_encoder_has_no_decoding():
    titles = from_config(SIZES | {"model_type": "bert"}, LENGTHS[:4])[1]
    assert titles[:2] == [
        "layernorm 20x64 f32 eps=1e-12",
        "attention 1x4x20x20x16 f32 mask=true mask_per=batch",
    ]


@pytest.mark.parametrize(
    ("fields", "ends"),
    [
        ({"architectures": ["LlamaForSequenceClassification"]}, "causal=true"),
        ({"architectures": ["LlamaModel"]}, "causal=true"),
        ({"is_causal": False}, "mask_per=batch"),
    ],
)
def test_a_decoder_that_generates_nothing_only_reads_its_prompt(fields, ends):
    titles = from_config(LLAMA | fields, LENGTHS[:4])[1]
    assert holds(titles, "1x4x20x20x16", ends)
    assert not holds(titles, "argmax")
    assert not holds(titles, "1x64")


def test_a_model_with_its_own_code_is_noted():
    fields = {"auto_map": {"AutoModel": "own.Own"}, "architectures": ["OwnLMHeadModel"]}
    ran, titles = from_config(LLAMA | fields)
    assert "code of its own" in ran.out
    assert holds(titles, "argmax")


def test_a_nested_text_model_takes_its_family_defaults():
    text = {"model_type": "gemma3_text", "hidden_size": 64, "sliding_window": 32}
    text["rope_scaling"] = {"rope_type": "linear", "factor": 8}
    ran, titles = from_config({"model_type": "gemma3", "dtype": "float16", "text_config": text})
    assert "num_attention_heads = 8" in ran.out
    assert {"rope 1x8x256 f16 tables=true", "rope 1x8x256 f16 max_position=131071"} <= set(titles)
    assert "attention 1x8x1x50x256 f16 kv_heads=4" in titles
    assert holds(titles, "window=32")


def test_quantised_projections_are_skipped_with_the_reason():
    ran, titles = from_config(LLAMA | {"quantization_config": {"quant_method": "awq"}})
    assert "1 x down_proj: its weights are quantised with awq" in ran.out
    assert [title.split()[1] for title in titles if "matmul" in title] == ["1x320x64"]


def test_a_model_folder_stands_for_its_config():
    titles = from_config(LLAMA)[1]
    assert imported(".", *LENGTHS)[1] == titles


def test_a_config_as_windows_saves_it():
    text = json.dumps(LLAMA, indent=2).replace("\n", "\r\n")
    Path("Saved.JSON").write_bytes(codecs.BOM_UTF8 + text.encode())
    assert imported("Saved.JSON", *LENGTHS)[1] == from_config(LLAMA)[1]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"model_type": "mamba"}, "model_type: 'mamba' is not a family"),
        ({"hidden_size": None}, "hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_attention_heads": 6}, "does not divide the width 64"),
        ({"hidden_act": "relu2"}, "'relu2' is none of"),
        ({"torch_dtype": "float64"}, "choose with --dtype"),
        ({"model_type": "bert", "position_embedding_type": "alibi"}, "type: changes the family's"),
        ({"num_key_value_heads": True}, "num_key_value_heads: should be a number, not true"),
        ({"num_key_value_heads": 3}, "num_key_value_heads: does not divide the 4 heads"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers: should be less"),
        ({"model_type": "phi", "partial_rotary_factor": 1e308}, "partial_rotary_factor: should"),
        ({"model_type": "mixtral", "num_local_experts": 1}, "is more than the 1 experts"),
        ({"rope_scaling": {"factor": "x"}}, "rope_scaling.factor: "),
        ({"rope_parameters": {"full_attention": {}}}, "rope_parameters: must be one set"),
        (
            {"model_type": "gemma3", "rope_parameters": {"rope_theta": 5}},
            "must have full_attention",
        ),
        ({"text_config": {"hidden_size": []}}, "text_config.hidden_size: "),
        ({"model_type": "clip", "vision_config": {"patch_size": 0}}, "vision_config.patch_size"),
        ({"model_type": "bart", "architectures": ["BartForCausalLM"]}, "is a decoder alone"),
    ],
)
def test_a_wrong_config_is_named(fields, words):
    ran = from_config(LLAMA | fields)[0]
    assert (ran.status, "config.json" in ran.err, words in ran.err) == (2, True, True)


def test_a_gguf_file_gives_each_weight_its_type():
    ran, titles = imported(write_gguf(), *LENGTHS)
    assert titles[:9] == [
        "layernorm 1x256 f32 rms=true beta=false",
        "rope 1x4x64 f32 theta=500000.0 interleaved=true max_position=4095",
        "rope 1x2x64 f32 theta=500000.0 interleaved=true max_position=4095",
        "attention 1x4x1x50x64 f32 dtypes.k=f16 dtypes.v=f16 kv_heads=2",
        "glu 1x256 f32 split=separate",
        "matmul 1x256x256 f32 dtypes.b=q4_0 transpose_b=true",
        "matmul 1x128x256 f32 dtypes.b=f16 transpose_b=true bias=true",
        "matmul 1x256x256 f32 dtypes.b=q8_0 transpose_b=true",
        "matmul 1x3x256 f32 dtypes.b=q8_0 transpose_b=true",
    ]
    assert "ffn_gate: its weights are q6_k" in ran.out


def test_a_gguf_file_for_embeddings_has_no_decoding():
    path = write_gguf(settings={"pooling_type": gguf.PoolingType.LAST})
    titles = imported(path, *LENGTHS[:4])[1]
    assert holds(titles, "1x4x20x20x64", "causal=true")
    assert not holds(titles, "argmax")


def test_values_keep_their_own_head_size():
    assert holds(imported(write_gguf(settings={"value_length": 32}))[1], "attention", "v_dim=32")


def test_another_float_type_leaves_the_blocks():
    titles = imported(write_gguf(), "--dtype", "bf16")[1]
    assert holds(titles, "matmul", "bf16", "dtypes.b=q4_0")
    assert not any("=f16" in title for title in titles)


def test_an_unknown_architecture_gives_its_products():
    more = {"attn_q_a": (24, 256), "attn_k_b": (4, 32, 64), "attn_q_a_norm": (24,)}
    ran, titles = imported(write_gguf("deepseek2", more, experts=8))
    assert {title.split()[0] for title in titles} == {"matmul", "argmax"}
    assert holds(titles, "1x24x256")
    assert "the architecture deepseek2" in ran.out
    assert "attn_k_b: it is not known what the model does" in ran.out
    assert "attn_q_a_norm" not in ran.out


def test_experts_whose_gate_and_value_are_one_product():
    more = {"ffn_gate_up_exps": (8, 64, 256), "ffn_down_exps": (8, 256, 32)}
    titles = imported(write_gguf("qwen3moe", more, experts=8), *LENGTHS)[1]
    wanted = {"matmul 5x64x256 f32 transpose_b=true", "glu 5x64 f32", "topk 20x8 f32 k=2"}
    assert wanted <= set(titles)


def test_the_header_is_enough():
    whole = imported(write_gguf())[1]
    Path("head.gguf").write_bytes(Path("net.gguf").read_bytes()[:2000])
    assert imported("head.gguf")[1] == whole


def test_a_split_model_is_read_from_all_its_parts():
    whole = imported(write_gguf())[1]
    write_gguf(split_max_tensors=4)
    assert imported("net-00002-of-00002.gguf")[1] == whole
    Path("net-00002-of-00002.gguf").unlink()
    assert "net-00002-of-00002.gguf: cannot be read" in imported("net-00001-of-00002.gguf")[0].err


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "is not a GGUF file"),
        (lambda data: data[:5], "is truncated"),
        (lambda data: data[:600], "is truncated"),
        (lambda data: data[:4] + b"\x09" + data[5:], "version 9"),
        (lambda data: data[:8] + b"\xff" * 8 + data[16:], "is damaged"),
        (lambda data: data.replace(b"head_count\4", b"head_xxxxx\4"), "attention.head_count"),
    ],
)
def test_a_damaged_gguf_file_is_named(damage, words):
    path = write_gguf()
    path.write_bytes(damage(path.read_bytes()))
    ran = imported(path)[0]
    assert (ran.status, "net.gguf" in ran.err, words in ran.err) == (2, True, True)
