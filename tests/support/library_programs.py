"""Programs that use published libraries, as their own manuals show. None of them knows of lanewise.

`python library_programs.py FOLDER NAME...` runs those programs on the files in FOLDER, and pickles what
each returned, or else its traceback, and its warnings to standard output.
"""

import contextlib
import pickle
import sys
import traceback
import warnings
from importlib.resources import files
from pathlib import Path

import numpy as np


def ultralytics(folder):
    """NudeNet's file is a trained YOLOv8, as Ultralytics exports it."""
    from ultralytics import YOLO

    detector = YOLO(str(files("nudenet") / "320n.onnx"), task="detect")
    (result,) = detector.predict(folder / "astronaut.png", imgsz=320, verbose=False)
    return {
        "classes": result.boxes.cls.tolist(),
        "boxes": result.boxes.xyxyn.numpy(),
        "scores": result.boxes.conf.numpy(),
    }


def ultralytics_tflite(folder):
    from ultralytics import YOLO

    segmenter = YOLO(folder / "segmenter.tflite", task="semantic")
    (result,) = segmenter.predict(folder / "astronaut.png", imgsz=512, verbose=False)
    classes = result.semantic_mask.data.numpy()
    return {"shares": classes.reshape(8, 64, 8, 64).mean((1, 3))}


def rapidocr(folder):
    from rapidocr import RapidOCR

    result = RapidOCR()(folder / "page.png")
    return {"lines": list(result.txts), "scores": np.array(result.scores)}


def rapidocr_onnxruntime(folder):
    from rapidocr_onnxruntime import RapidOCR

    lines, _ = RapidOCR()(folder / "page.png")
    return {"lines": [text for _, text, _ in lines], "scores": np.array([score for *_, score in lines])}


def nudenet(folder):
    from nudenet import NudeDetector

    found = NudeDetector().detect(str(folder / "astronaut.png"))
    return {
        "found": [(one["class"], one["box"]) for one in found],
        "scores": np.array([one["score"] for one in found]),
    }


def ddddocr(folder):
    from ddddocr import DdddOcr

    return {
        "text": DdddOcr(show_ad=False).classification((folder / "code.png").read_bytes()),
        "boxes": DdddOcr(det=True, ocr=False, show_ad=False).detection((folder / "page.png").read_bytes()),
    }


def magika(folder):
    from magika import Magika

    results = Magika().identify_paths(
        [folder / "page.png", Path(contextlib.__file__), folder / "text/config.json"]
    )
    return {
        "kinds": [str(result.output.label) for result in results],
        "scores": np.array([result.score for result in results]),
    }


def silero_vad(folder):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, sound = load_silero_vad(onnx=True), torch.from_numpy(np.load(folder / "sound.npy"))
    return {
        "speech": get_speech_timestamps(sound, model),
        "chances": model.audio_forward(sound, 16000).numpy(),
        "chances at 8 kHz": model.audio_forward(sound[::2], 8000).numpy(),
    }


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, cache_dir=str(folder / "cache"), specific_model_path=str(folder / "text"))
    return {"vectors": np.array(list(model.embed(["A cat sleeps on the sofa.", "Vector code is quick."])))}


def insightface(folder):
    import cv2
    from insightface.app import FaceAnalysis

    analysis = FaceAnalysis(str(folder / "faces"), root=str(folder))
    analysis.prepare(ctx_id=-1, det_size=(128, 128))
    faces = analysis.get(cv2.imread(str(folder / "astronaut.png")), max_num=3)
    return {
        "boxes": np.array([face.bbox for face in faces]) / 512,
        "vectors": np.array([face.normed_embedding for face in faces]),
    }


def whisper(folder, **options):
    """The vowels are no words, so the length is fixed. Each token after the first uses the cache."""
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder / "whisper", **options)
    processor = AutoProcessor.from_pretrained(folder / "whisper")
    features = processor(np.load(folder / "sound.npy"), sampling_rate=16000, return_tensors="pt")
    result = model.generate(
        features.input_features,
        language="en",
        min_new_tokens=12,
        max_new_tokens=12,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return {
        "tokens": result.sequences[0].tolist(),
        "chances": np.array([logits.softmax(-1).numpy() for logits in result.logits]),
        "decoders": sum([part is not None for part in (model.decoder, model.decoder_with_past)]),
        "has_cache": model.can_use_cache,
    }


def whisper_with_two_decoders(folder):
    return whisper(folder, use_merged=False)


def sentence_transformers(folder, file="model.onnx"):
    from sentence_transformers import SentenceTransformer

    arguments = {"file_name": f"onnx/{file}"}
    model = SentenceTransformer(str(folder / "sentences"), backend="onnx", model_kwargs=arguments)
    return {"vectors": model.encode(["A cat sleeps on the sofa.", "Vector code is quick.", "Yes."])}


def sentence_transformers_o2(folder):
    return sentence_transformers(folder, "model_O2.onnx")


def skl2onnx(folder):
    import onnxruntime
    from skl2onnx import to_onnx
    from sklearn.datasets import load_iris
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    flowers, kinds = load_iris(return_X_y=True)
    flowers = flowers.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(10, random_state=0)).fit(flowers, kinds)
    model = to_onnx(pipeline, flowers[:1]).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    labels, chances = session.run(None, {session.get_inputs()[0].name: flowers})
    return {"labels": labels.tolist(), "chances": chances, "accuracy": (labels == kinds).mean()}


def _stay_offline(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        raise OSError(f"a test may not use the network: {event}")


def _outcome(name, folder):
    """With the warnings, which libraries would otherwise hide or show only once."""
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            outcome = globals()[name](folder)
        except Exception:
            outcome = traceback.format_exc()
    return outcome, [str(warning.message) for warning in warned]


if __name__ == "__main__":
    sys.addaudithook(_stay_offline)
    with contextlib.redirect_stdout(sys.stderr):
        outcomes = {name: _outcome(name, Path(sys.argv[1])) for name in sys.argv[2:]}
        import ai_edge_litert.interpreter
        import onnxruntime
    outcomes["engines"] = [onnxruntime.__name__, ai_edge_litert.interpreter.__name__]
    sys.stdout.buffer.write(pickle.dumps(outcomes))
