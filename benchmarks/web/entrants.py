"""Who races in the browser, and under which conditions."""

from dataclasses import dataclass

# By their names among the native entrants, which say what format each one reads.
TITLES = {
    "lanewise": "lanewise",
    "fast": "lanewise, fast",
    "onnxruntime": "onnxruntime-web",
    "litert": "LiteRT.js",
}
RIVALS = ["onnxruntime", "litert"]
STARTERS = ["lanewise", *RIVALS]  # whose first results are timed


@dataclass(frozen=True)
class Condition:
    title: str
    relaxed: bool = True
    v8_flag: str | None = None


CONDITIONS = {
    "default": Condition("by default"),
    "plain": Condition("without relaxed SIMD", relaxed=False),
    "revectorize": Condition("with `--wasm-revectorize`", v8_flag="--wasm-revectorize"),
}
