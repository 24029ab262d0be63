"""New inputs for every call of a model whose cost can depend on them."""

import math
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.suite import STREAMS, ModelFiles
from lanewise.importers import read_model

PHOTOS = ("astronaut", "coffee", "cat")
_TOKENS, _VOCABULARY = range(9, 49), range(1000, 30000)
_PHONEMES, _PACE = 29, 1.7  # of the speech model whose durations set its output's length
_HELD_FRAMES = 4  # of a stream, which are noisy copies of one spectrum
_SOUND_FRAMES, _CACHED_TOKENS = 1500, 32  # that Whisper's decoder attends to
_SAMPLE_RATE = 16000
_OPEN_SHAPES = {"crnn": (1, 3, 32, 320)}
Feeds = dict[str, np.ndarray]


class Inputs:
    """The same number gives the same input in every process."""

    def __init__(self, files: ModelFiles, model: str) -> None:
        self.model, self.photos = model, files.shared / "images"
        interface = read_model(files.path(model), "warn").interface
        self.infos, self.outputs = interface.inputs, interface.outputs

    def __getitem__(self, number: int) -> Feeds:
        rng, first = np.random.default_rng(number), self.infos[0]
        name, _, length = self.model.partition("@")
        if name.startswith("minilm"):
            shape = tuple(map(int, length.split("x"))) if length else (1, rng.choice(_TOKENS))
            tokens = rng.integers(_VOCABULARY.start, _VOCABULARY.stop, shape)
            return {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
        if name == "whisper_encoder":
            return {first.name: rng.uniform(-1, 1, (1, *first.shape[1:])).astype(np.float32)}
        if name == "whisper_decoder":
            return self._decoder_step(int(length), rng)
        if name == "asr_nemo_mel":
            sound = rng.normal(0, 0.1, (1, int(length) * _SAMPLE_RATE)).astype(np.float32)
            return {"waveforms": sound, "waveforms_lens": np.array(sound.shape[1:])}
        if name == "silero_vad":
            shapes = (1, int(length or 576)), (2, 1, 128)
            sound, state = (rng.normal(0, 0.1, shape).astype(np.float32) for shape in shapes)
            return {"input": sound, "state": state, "sr": np.array(_SAMPLE_RATE)}
        if name == "tflite_gru_open_length":
            return {first.name: rng.standard_normal((1, int(length), first.shape[2]), np.float32)}
        if name == "scripted_viterbi_loops":
            return {first.name: rng.standard_normal((rng.choice(_TOKENS), first.shape[1]), np.float32)}
        if name == "durations_set_output_length":
            lengths = rng.choice(_TOKENS, 2)
            phonemes = rng.integers(_PHONEMES, size=(len(lengths), lengths.max()))
            return {"ids": phonemes, "lengths": lengths, "pace": np.array([_PACE], np.float32)}
        if name in STREAMS and first.dtype == np.int8:  # on white noise, a wake word's score is always zero
            spectrum = np.random.default_rng([number // _HELD_FRAMES, 1]).integers(-118, 118, first.shape[-1])
            return {first.name: (spectrum + rng.integers(-10, 10, first.shape)).astype(np.int8)}
        if name in STREAMS:
            return {first.name: rng.standard_normal(first.shape, np.float32)}
        if name == "magika":
            return {first.name: rng.integers(256, size=(1, 2048), dtype=np.int32)}
        shape = _OPEN_SHAPES.get(self.model, first.shape)
        photo = _photo(self.photos / f"{PHOTOS[number % len(PHOTOS)]}.png")
        if first.dtype == np.uint8:
            return {first.name: _crop(photo, *shape[1:3], rng)[None]}
        frames = np.array([_crop(photo, *shape[-2:], rng) for _ in range(math.prod(shape[2:-2]))])
        return {first.name: np.ascontiguousarray(np.moveaxis(frames, 3, 0).reshape(shape) / np.float32(255))}

    def _decoder_step(self, batch: int, rng: np.random.Generator) -> Feeds:
        """The text is new. The sound stays, as it does from one step to the next."""
        tokens, *caches = self.infos
        feeds = {tokens.name: rng.integers(_VOCABULARY.start, _VOCABULARY.stop, (batch, 1))}
        for position, info in enumerate(caches):
            _, heads, _, features = info.shape
            if "encoder" in info.name:
                feeds[info.name] = _lasting_noise(position, (batch, heads, _SOUND_FRAMES, features))
            else:
                feeds[info.name] = rng.standard_normal((batch, heads, _CACHED_TOKENS, features), np.float32)
        return feeds


@cache
def _lasting_noise(seed: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@cache
def _photo(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB")


def _crop(photo: Image.Image, height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    box = np.tile(photo.size, 2) * rng.uniform([0, 0, 0.8, 0.8], [0.2, 0.2, 1, 1])
    return np.array(photo.resize((width, height), Image.Resampling.BILINEAR, tuple(box)))
