"""Programs that use published libraries, as their own manuals show. None of them knows of lanewise.

`python library_programs.py FOLDER NAME...` runs those programs on the files in FOLDER, and pickles what
each returned, or else its traceback, to standard output.
"""

import contextlib
import pickle
import sys
import traceback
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


def _stay_offline(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        raise OSError(f"a test may not use the network: {event}")


def _outcome(name, folder):
    try:
        return globals()[name](folder)
    except Exception:
        return traceback.format_exc()


if __name__ == "__main__":
    sys.addaudithook(_stay_offline)
    with contextlib.redirect_stdout(sys.stderr):
        outcomes = {name: _outcome(name, Path(sys.argv[1])) for name in sys.argv[2:]}
        import ai_edge_litert.interpreter
        import onnxruntime
    outcomes["engines"] = [onnxruntime.__name__, ai_edge_litert.interpreter.__name__]
    sys.stdout.buffer.write(pickle.dumps(outcomes))
