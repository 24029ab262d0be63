"""Files that are taken for models get an error that says what they are, wherever they are opened."""

import io
import zipfile

import numpy as np
import pytest

import lanewise
import lanewise.onnxruntime as ort
from lanewise import litert
from tests.litert.test_interpreter import convolution
from tests.support.onnx_models import Net, noise


def archive(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for name in names:
            file.writestr(name, b"\x1c\0\0\0TFL3")
    return buffer.getvalue()


def with_nchwc():
    net = Net()
    net.add("ReorderInput", net.input(noise(1, 16, 2, 2)), domain="com.microsoft.nchwc")
    return net.model().SerializeToString()


BUNDLE = archive("detector.tflite", "geometry.binarypb", "landmarks.tflite")
FILES = {
    "bundle": (BUNDLE, r"MediaPipe \.task bundle.*'detector\.tflite', 'landmarks\.tflite': .*zipfile -e"),
    "padded bundle": (b"\0\0" + BUNDLE, r"MediaPipe.*'detector\.tflite'"),
    "nested bundle": (archive("hands.task"), r"'hands\.task'.*each \.task in it"),
    "truncated bundle": (BUNDLE[:60], "truncated zip archive"),
    "checkpoint": (archive("data.pkl"), r"zip archive with no \.onnx.*'data\.pkl'"),
    "pointer": (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
        "Git LFS pointer.*git lfs pull",
    ),
    "ort": (b"\x14\0\0\0ORTM" + bytes(40), r"\.ort file"),
    "nchwc": (with_nchwc(), r"\(nchwc\).*original model"),
}


@pytest.mark.parametrize("kind", FILES)
def test_the_error_says_what_the_file_is(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("LANEWISE_FALLBACK", "error")
    data, message = FILES[kind]
    (path := tmp_path / "file").write_bytes(data)
    for source in (data, path):
        with pytest.raises(lanewise.ModelError, match=message) as caught:
            lanewise.load(source)
        assert isinstance(caught.value, lanewise.UnsupportedError) == (kind in ("ort", "nchwc"))
    with pytest.raises(ort.capi._pybind_state.Fail, match=message):
        ort.InferenceSession(path)
    with pytest.raises(ValueError, match="expected a TFLite model" if kind == "nchwc" else message):
        litert.Interpreter(path)


def test_a_large_bundle_is_read_from_its_mapping(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "large.task", "w") as file:
        file.writestr("large.tflite", bytes(17 << 20))
    with pytest.raises(lanewise.ModelError, match=r"'large\.tflite'"):
        lanewise.load(path)


def test_a_model_with_an_archive_in_it_is_a_model():
    assert lanewise.load(convolution() + archive("labels.txt")).outputs
    net = Net()
    net.Neg(net.input(x := noise(2)))
    model = net.model()
    model.producer_name, model.doc_string = "ORTM", "PK\x03\x04"
    np.testing.assert_array_equal(lanewise.load(model)(x), -x)
