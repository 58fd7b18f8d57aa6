"""What a family of models has in common, and its config.json therefore does not say."""

from dataclasses import dataclass, field, replace

from opgauge.importers.draft import Fields


@dataclass(frozen=True)
class Family:
    defaults: Fields
    """The values that the library `transformers` gives to fields which a config leaves out."""
    rms: bool = True
    one_plus_gamma: bool = False
    has_head_norms: bool = False
    has_rope: bool = True
    split: str | None = "separate"
    has_joined_qkv: bool = False
    biased: tuple[str, ...] = ()
    """Which of qkv, o, mlp and logits always have a bias."""
    is_transposed: bool = True
    is_decoder: bool = True
    alternates: bool = False
    """Whether layers without the sliding window stand between those with it."""
    sizes: Fields = field(default_factory=dict)
    """Defaults for a nested text_config, which is saved without the fields that equal them."""


def _sizes(width: int, inner: int, heads: int, vocabulary: int) -> Fields:
    names = ("hidden_size", "intermediate_size", "num_attention_heads", "vocab_size")
    return dict(zip(names, (width, inner, heads, vocabulary), strict=True))


def _like(family: Family, **defaults: object) -> Family:
    return replace(family, defaults=family.defaults | defaults)


_LLAMA = Family({"rms_norm_eps": 1e-6, "hidden_act": "silu"}, sizes=_sizes(4096, 11008, 32, 32000))
_MISTRAL = replace(
    _like(_LLAMA, num_key_value_heads=8, sliding_window=4096, max_position_embeddings=131072),
    sizes=_sizes(4096, 14336, 32, 32000),
)
_QWEN = Family(_LLAMA.defaults | {"use_sliding_window": False}, biased=("qkv",), alternates=True)
_QWEN3 = replace(_QWEN, biased=(), has_head_norms=True)
_GEMMA = Family(
    {"rms_norm_eps": 1e-6, "head_dim": 256, "num_key_value_heads": 16}
    | {"hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 8192},
    one_plus_gamma=True,
    sizes=_sizes(3072, 24576, 16, 256000),
)
_GEMMA2 = replace(
    _like(_GEMMA, num_key_value_heads=4, sliding_window=4096, query_pre_attn_scalar=256),
    alternates=True,
    sizes=_sizes(2304, 9216, 8, 256000),
)
_GEMMA3 = replace(
    _like(_GEMMA2, rope_theta=1e6, rope_local_base_freq=1e4, max_position_embeddings=131072),
    has_head_norms=True,
    sizes=_sizes(2304, 9216, 8, 262208),
)
_PHI = Family(
    {"layer_norm_eps": 1e-5, "hidden_act": "gelu_new", "partial_rotary_factor": 0.5},
    rms=False,
    split=None,
    biased=("qkv", "o", "mlp", "logits"),
)
_GPT2 = Family(
    {"layer_norm_eps": 1e-5, "hidden_act": "gelu_new", "max_position_embeddings": 1024},
    rms=False,
    has_rope=False,
    split=None,
    has_joined_qkv=True,
    biased=("qkv", "o", "mlp"),
    is_transposed=False,
)
_BERT = replace(
    _like(_GPT2, layer_norm_eps=1e-12, hidden_act="gelu", max_position_embeddings=512),
    has_joined_qkv=False,
    is_transposed=True,
    is_decoder=False,
)

FAMILIES = {
    "llama": _LLAMA,
    "mistral": _MISTRAL,
    "mixtral": _like(_MISTRAL, rms_norm_eps=1e-5, sliding_window=None, rope_theta=1e6),
    **dict.fromkeys(("qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl"), _QWEN),
    **dict.fromkeys(("qwen3", "qwen3_vl"), _like(_QWEN3, head_dim=128)),
    **dict.fromkeys(("qwen3_moe", "qwen3_vl_moe"), _QWEN3),
    "gemma": _GEMMA,
    "gemma2": _like(_GEMMA2, attn_logit_softcapping=50.0),
    "gemma3": _GEMMA3,
    "phi": _PHI,
    "phi3": Family(_LLAMA.defaults | {"rms_norm_eps": 1e-5}, split="halves", has_joined_qkv=True),
    "gpt2": _GPT2,
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert", "distilbert"), _BERT),
}
