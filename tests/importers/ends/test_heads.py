"""Which head a file proves, and what is asked or refused where it proves none."""

import io
import json
import zipfile

import numpy as np
import pytest

from lanewise import Boxes, InputError, Preprocess, UnsupportedError
from lanewise.importers import read_model
from lanewise.program.ends import Ends
from tests.support.detectors import as_exported, fed_detector, small_yolo, with_metadata
from tests.support.onnx_models import filters, ints, noise
from tests.support.tflite_models import LiteNet

RAW_HEADS = "yolov5", "yolov8", "yolox", "yolox-decoded"
ANCHORS = 126  # of a picture of 64 by 96
SSD = (1, 10, 4), (1, 10), (1, 10), (1,)
ULTRALYTICS = {"author": "Ultralytics", "task": "detect", "names": {0: "cat", 1: "dog", 2: "hen"}}


def interface_of(model, head=None, preprocess=None, **options):
    return read_model(model, "error", ends=Ends(preprocess, Boxes(head=head), **options)).interface


def head_of(model, head=None, **options):
    return interface_of(model, head, **options).ends.postprocess.head


@pytest.mark.parametrize("strides", [(8, 16, 32), (8, 16, 32, 64)])
@pytest.mark.parametrize("head", RAW_HEADS)
def test_the_graph_proves_a_raw_head(head, strides):
    assert head_of(as_exported(head, (72, 100), 1, strides)) == head


def test_a_transposed_yolov8_is_not_taken_for_a_yolox():
    net, output = small_yolo("yolov8")
    assert head_of(net.model(net.Transpose(output, perm=[0, 2, 1]))) == "yolov8"


@pytest.mark.parametrize("head", RAW_HEADS)
def test_a_quantised_range_does_not_hide_the_head(head):
    net, output = small_yolo(head)
    grid = np.float32(0.001), np.uint8(0)
    output = net.DequantizeLinear(net.QuantizeLinear(output, *grid), *grid)
    assert head_of(net.model(net.Transpose(output, perm=[0, 2, 1]))) == head


def test_integers_without_a_scale_are_refused():
    net, output = small_yolo("yolov8")
    with pytest.raises(InputError, match=r"does not fit .* uint8"):
        head_of(net.model(net.QuantizeLinear(output, np.float32(0.5), np.uint8(0))), "yolov8")


def test_the_extra_outputs_of_an_old_yolov5_are_passed_over():
    net, output = small_yolo("yolov5")
    level = net.Reshape(net.Conv("x0", filters(24, 3, 8, 8), strides=[8, 8]), ints(1, 3, 8, 12, 8))
    assert head_of(net.model(level, net.Transpose(output, perm=[0, 2, 1]))) == "yolov5"


def test_an_open_input_is_tried_at_the_size_of_the_preprocess():
    model = as_exported("yolov8", shape=("batch", 3, "height", "width"))
    assert head_of(model, preprocess=Preprocess("rgb", mean=0, std=255, size=(96, 64))) == "yolov8"


def as_corners(net, output):
    centres, sides, scores = net.Split(output, ints(2, 2, 3), axis=1, outputs=3)
    return net.Concat(net.Sub(centres, sides), net.Add(centres, sides), scores, axis=1)


def with_positive_offsets(net, output):
    return net.Transpose(net.Relu(output), perm=[0, 2, 1])


def from_a_corner(net, output):
    centres, sides, scores = net.Split(output, ints(2, 2, 3), axis=1, outputs=3)
    return net.Concat(net.Sub(centres, net.Mul(sides, np.float32(0.5))), sides, scores, axis=1)


@pytest.mark.parametrize("change", [as_corners, from_a_corner])
@pytest.mark.parametrize("notes", [{}, ULTRALYTICS])
def test_other_arithmetic_is_not_taken_for_a_head_whatever_the_metadata_says(change, notes):
    net, output = small_yolo("yolov8")
    with pytest.raises(InputError, match="not that of any known head"):
        head_of(with_metadata(net.model(change(net, output)), **notes))


def test_changed_offsets_prove_no_yolox():
    net, output = small_yolo("yolox")
    with pytest.raises(InputError, match="does not prove"):
        head_of(net.model(with_positive_offsets(net, output)))


def test_the_user_may_vouch_for_the_key_points_after_final_rows():
    assert head_of(fed_detector((1, 300, 57)), "end-to-end") == "end-to-end"


def test_no_head_is_offered_that_would_be_refused():
    with pytest.raises(InputError, match="none of the heads"):
        head_of(fed_detector((1, 500, 2), (1, 500, 4)))


def test_levels_in_another_order_prove_no_yolox():
    with pytest.raises(InputError, match="does not prove"):
        head_of(as_exported("yolox", strides=(32, 16, 8)))


@pytest.mark.parametrize(
    ("shapes", "notes", "head"),
    [
        ([(1, 7, ANCHORS)], ULTRALYTICS, "yolov8"),
        ([(1, ANCHORS, 7)], ULTRALYTICS, "yolov8"),
        ([(1, 39, ANCHORS), (1, 32, 16, 24)], ULTRALYTICS | {"task": "segment"}, "yolov8"),
        ([(1, 300, 6)], ULTRALYTICS | {"end2end": True}, "end-to-end"),
        ([(1, 300, 57)], ULTRALYTICS | {"args": {"nms": True}, "task": "pose"}, "end-to-end"),
        ([(1, 3 * ANCHORS, 6)], {"stride": 32, "names": ["cat"]}, "yolov5"),
    ],
)
def test_metadata_proves_a_head(shapes, notes, head):
    assert head_of(fed_detector(*shapes, **notes)) == head


def test_metadata_that_is_packed_into_a_tflite_file_proves_a_head():
    net = LiteNet()
    net.input(noise(1, 64, 96, 3))
    output = net.add("RESHAPE", net.input(noise(7, ANCHORS)), np.array([1, 7, ANCHORS], np.int32))
    with zipfile.ZipFile(file := io.BytesIO(net.model(output)), "a") as archive:
        archive.writestr("metadata.json", json.dumps(ULTRALYTICS))
    assert head_of(file.getvalue()) == "yolov8"


@pytest.mark.parametrize(
    ("shapes", "candidates"),
    [
        ([(1, 3 * ANCHORS, 6)], "head='end-to-end' or head='yolov5'$"),
        ([(1, ANCHORS, 85)], "head='yolov8' or head='yolox' or head='yolox-decoded'$"),
        ([(1, 84, ANCHORS)], "head='yolov8'$"),
        ([(1, 300, 6)], "head='end-to-end' or .*head='yolov5'"),
        (SSD, "head='ssd'$"),
    ],
)
def test_shapes_alone_prove_nothing(shapes, candidates):
    with pytest.raises(InputError, match=f"does not prove .* give {candidates}"):
        head_of(fed_detector(*shapes))


@pytest.mark.parametrize(
    ("shapes", "notes", "head", "message"),
    [
        ([(1, 1000)], {}, None, "need a detector's outputs"),
        ([(1, 84, ANCHORS)], {}, "yolov5", "does not fit"),
        ([(1, 3 * ANCHORS, 85)], {}, "yolov8", "does not fit"),
        ([(1, 3 * ANCHORS, 85)], {}, "yolox", "does not fit"),
        ([(1, 300, 6)], {}, "ssd", "does not fit"),
        ([(1, 300, 7)], {}, "end-to-end", "has 7 channels"),
        ([(1, 300, 6)] * 2, {}, "end-to-end", "more than one"),
        ([(1, 300, 6)], ULTRALYTICS | {"end2end": True}, "yolov5", "shows that it has 'end-to-end'"),
        ([(1, 39, ANCHORS), (1, 32, 16, 24)], {}, "yolov8", "cannot tell classes from masks"),
        ([(1, 8, ANCHORS)], ULTRALYTICS, None, "has 8 channels"),
        ([(2, 7, ANCHORS)], {}, None, "batch of 2"),
        ([(2, 7, ANCHORS)], {}, "yolov8", "batch of 2"),
    ],
)
def test_what_cannot_fit_is_refused(shapes, notes, head, message):
    with pytest.raises(InputError, match=message):
        head_of(fed_detector(*shapes, **notes), head)


def test_a_head_that_the_graph_contradicts_is_refused():
    with pytest.raises(InputError, match="shows that it has 'yolox-decoded'"):
        head_of(as_exported("yolox-decoded"), "yolox")


def test_channels_that_are_no_scores_need_a_reason():
    net, output = small_yolo("yolov8")
    model = net.model(net.Concat(output, net.Mul(output, np.float32(0)), axis=1))
    with pytest.raises(InputError, match="has 14 channels"):
        head_of(model)
    assert head_of(with_metadata(model, **ULTRALYTICS | {"task": "pose"})) == "yolov8"


@pytest.mark.parametrize(
    ("notes", "reason"), [({"task": "obb"}, "rotated"), ({"head": "RTDETRDecoder"}, "RT-DETR")]
)
def test_other_kinds_of_boxes_are_refused(notes, reason):
    model = fed_detector((1, 300, 6), **ULTRALYTICS | notes)
    with pytest.raises(UnsupportedError, match=reason):
        head_of(model, "end-to-end")
    ends = interface_of(model, is_for_run=True).ends
    assert ends.postprocess is None and reason in ends.question


def test_the_one_output_is_called_boxes_whatever_else_is():
    model = as_exported("yolov8")
    model.graph.node[-1].output[0] = model.graph.output[0].name = "boxes"
    (output,) = interface_of(model).outputs
    assert (output.name, output.shape, output.dtype) == ("boxes", (None, 6), np.float32)
    assert len({output.name for output in interface_of(model, is_for_run=True).outputs}) == 2


@pytest.mark.parametrize(("shapes", "head", "score"), [(SSD, "ssd", 0.5), ([(1, 9, 6)], "end-to-end", 0.25)])
def test_run_leaves_its_two_forms_to_the_values(shapes, head, score):
    interface = interface_of(fed_detector(*shapes), is_for_run=True)
    assert interface.ends.postprocess == Boxes(score, head=head)
    assert len(interface.outputs) == len(shapes) + 1 and not interface.ends.question


@pytest.mark.parametrize(
    ("shape", "asks"), [((1, 1000), False), ((1, 197, 768), False), ((1, 84, ANCHORS), True)]
)
def test_run_asks_only_of_what_looks_like_a_detector(shape, asks):
    interface = interface_of(fed_detector(shape), is_for_run=True)
    assert interface.ends.postprocess is None and len(interface.outputs) == 1
    assert ("--head yolov8" in interface.ends.question) == bool(interface.ends.question) == asks


@pytest.mark.parametrize(
    "settings",
    [
        {"score": 25},
        {"score": np.nan},
        {"score": "0.5"},
        {"overlap": -0.1},
        {"overlap": None},
        {"head": "yolo"},
        {"limit": 0},
        {"limit": 1.5},
        {"across_classes": 1},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=f"^{next(iter(settings))} must be"):
        Boxes(**settings)


def test_settings_have_one_spelling():
    assert repr(Boxes(np.float32(0.5), 1, limit=np.int64(7))) == repr(Boxes(0.5, 1.0, limit=7))
