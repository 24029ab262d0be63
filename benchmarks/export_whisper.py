"""Exports Whisper-tiny's encoder, and one step of its decoder: python export_whisper.py FOLDER

It runs in the environment of the exports. The step takes and gives a cache, as Optimum's exports do.
"""

import sys
from pathlib import Path

import torch

sys.modules["torchvision"] = None  # PyPI's build cannot load beside a CPU torch, and Whisper needs none of it

from transformers import DynamicCache, EncoderDecoderCache, WhisperForConditionalGeneration  # noqa: E402

_FRAMES, _CACHED = 1500, 32


class Encoder(torch.nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.encoder = whisper.model.encoder

    def forward(self, features):
        return self.encoder(features).last_hidden_state


class DecoderStep(torch.nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.whisper = whisper

    def forward(self, tokens, *past):
        """For each layer, `past` has the keys and values of the text so far, and then those of the sound."""
        text, sound = (DynamicCache(list(zip(past[i::4], past[i + 1 :: 4], strict=True))) for i in (0, 2))
        for number, layer in enumerate([*text.layers, *sound.layers]):
            # The constructor joins each tensor to an empty one, which would be exported as a copy.
            first = number % len(text) * 4 + number // len(text) * 2
            layer.keys, layer.values = past[first : first + 2]
        cache = EncoderDecoderCache(text, sound)
        unread = torch.zeros(1, 1, self.whisper.config.d_model)  # its keys and values are in the cache
        hidden = self.whisper.model.decoder(tokens, encoder_hidden_states=unread, past_key_values=cache)[0]
        return self.whisper.proj_out(hidden), *[
            x for layer in text.layers for x in (layer.keys, layer.values)
        ]


def export(net, path, inputs, outputs, open_axes):
    torch.onnx.export(
        net.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=open_axes,
        opset_version=17,
        dynamo=False,
    )


def main(folder: Path) -> None:
    whisper = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny", use_kernels=False)
    config = whisper.config
    features = {"input_features": torch.zeros(1, config.num_mel_bins, 2 * _FRAMES)}
    export(Encoder(whisper), folder / "whisper_encoder.onnx", features, ["hidden"], {"input_features": [0]})

    heads = config.decoder_attention_heads
    inputs, axes = {"input_ids": torch.ones(2, 1, dtype=torch.long)}, {"input_ids": {0: "batch"}}
    outputs = ["logits"]
    for layer in range(config.decoder_layers):
        for side, length in (("decoder", _CACHED), ("encoder", _FRAMES)):
            for kind in ("key", "value"):
                name = f"past.{layer}.{side}.{kind}"
                inputs[name] = torch.zeros(2, heads, length, config.d_model // heads)
                axes[name] = {0: "batch", 2: f"{side}_length"}
        outputs += [f"present.{layer}.decoder.{kind}" for kind in ("key", "value")]
    export(DecoderStep(whisper), folder / "whisper_decoder.onnx", inputs, outputs, axes)


if __name__ == "__main__":
    with torch.no_grad():
        main(Path(sys.argv[1]))
