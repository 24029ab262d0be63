"""The index.html of an export, as a visitor uses it. What is drawn is read from screenshots."""

import colorsys
import json
import os
import re
import zipfile
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import onnx
import pytest
from PIL import ExifTags, Image, ImageOps

import lanewise
from lanewise import Boxes, Preprocess
from lanewise.exporting.seals import sealed
from tests.cli.conftest import cli as cli
from tests.support.availability import require_module
from tests.support.detectors import as_exported, decoded, expected_boxes, with_metadata
from tests.support.onnx_models import ints, runtime_session
from tests.support.small_models import saved
from tests.support.tflite_models import LiteNet, litert_session
from tests.web.browser import opened, serving

PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 800}
HOSTILE = "</script><img src=x onerror=window.ran=1><!--<script>${`\"'\\é"
ORANGE = 200, 120, 30
_FILES = """(bytes) => {
  const files = new DataTransfer();
  files.items.add(new File([Uint8Array.from(bytes)], "photo.png"));
  return files;
}"""


@pytest.fixture
def export(cli):
    def call(model, *options):
        outcome = cli("export", model, "--target", "wasm", "-t", 1, "-o", "web", *options)
        assert outcome.code == 0, outcome.err
        return Path("web").absolute()

    return call


@pytest.fixture
def visit(browser):
    """Opens a folder's page. It must ask for nothing else than that folder's files, and fit its window."""
    with ExitStack() as stack:

        def call(folder, viewport=DESKTOP, **options):
            address = stack.enter_context(serving(folder))
            page = stack.enter_context(opened(browser, address, viewport=viewport, **options))
            page.set_default_timeout(15_000)
            page.wait_for_selector("#choose:enabled")
            stack.callback(check, page, address, viewport)
            return page

        def check(page, address, viewport):
            asked = page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
            assert all(name.startswith(address) for name in asked)
            assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]

        yield call


def channel_means(shape="1,3,16,16"):
    text = f"g (float[{shape}] x) => (float[n,c] y) {{ m = GlobalAveragePool (x) y = Flatten (m) }}"
    return saved("means.onnx", text)


def green_channel(sides="48,64"):
    text = f"g (float[1,3,{sides}] x) => (float[1,1,{sides}] y) {{ y = Gather <axis = 1> (x, green) }}"
    return saved("green.onnx", text, green=ints(1))


def flat(colour=ORANGE, mode="RGB"):
    Image.new(mode, (60, 40), colour).save("flat.png")
    return "flat.png"


def with_patch(size, edges):
    """Green on black."""
    image = Image.new("RGB", size)
    image.paste((0, 255, 0), tuple(np.rint(np.multiply(edges, size * 2)).astype(int)))
    return image


def answering(page, action):
    page.evaluate("document.getElementById('time').textContent = ''")
    action()
    page.wait_for_selector("#time:has-text(' ms')")


def give(page, photo):
    answering(page, lambda: page.set_input_files("#file", photo))


def choose(page, label, value):
    answering(page, lambda: page.get_by_label(label).select_option(value))


def rows(page):
    texts = [page.locator(f"#list {tag}").all_text_contents() for tag in ("span", "b")]
    return list(zip(*texts, strict=True))


def scores(page):
    return {label: float(score) for label, score in rows(page)}


def drawn(page):
    square = "#stage { border-radius: 0 !important }"
    return np.asarray(
        Image.open(BytesIO(page.locator("#view").screenshot(style=square))).convert("RGB")
    ).astype(int)


def edges_of(is_set):
    """In fractions of the picture. The outermost pixels may be partly the page's."""
    ys, xs = np.nonzero(is_set[2:-2, 2:-2])
    return (np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) + 2) / (is_set.shape[::-1] * 2)


def drawn_mask(page):
    page.get_by_label("Overlay").fill("100")
    return drawn(page)


@pytest.mark.parametrize(
    ("inputs", "has_page"),
    [
        ("float[1,3,16,16] x", True),
        ("uint8[16,24,3] x", True),
        ("float[1,40] x", False),
        ("float[1,20,64] x", False),
        ("float[1,100,3] x", False),
        ("float[2,3,16,16] x", False),
        ("float[1,3,16,16] x, float[1] z", False),
    ],
)
def test_only_a_picture_model_has_a_page(export, inputs, has_page):
    model = saved("a.onnx", f"g ({inputs}) => ({inputs.split()[0]} y) {{ y = Identity (x) }}")
    assert (export(model) / "index.html").exists() == has_page


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--target wasm --os linux", 2, "--os: an export to wasm runs on any system"),
        ("--target wasm --matrix bt709", 1, "are for nv12 and i420, not rgba"),
        ("--target wasm --labels two.txt", 1, "there are 2 labels for 3 classes"),
        ("--target wasm --labels two.txt --source nv12 --preset unit", 1, "labels are for the page"),
        ("--target sse2 --labels two.txt", 1, "labels are for the page of an export to wasm"),
    ],
)
def test_options_that_cannot_apply_are_refused(cli, options, code, message):
    Path("two.txt").write_text("a\nb\n")
    outcome = cli("export", channel_means(), "-t", 1, "-o", "web", *options.split())
    assert outcome.code == code and message in outcome.err
    assert not Path("web").exists()


@pytest.mark.parametrize(
    ("labels", "message"), [("names.txt", "must be a list of strings"), (["a"], "give --boxes")]
)
def test_labels_that_name_nothing_are_refused(cli, labels, message):
    with pytest.raises(lanewise.InputError, match=message):
        lanewise.export(green_channel(), "web", target="wasm", threads=1, labels=labels)


@pytest.mark.slow
def test_a_detector_draws_the_box_that_onnx_runtime_finds(shared, export, visit):
    model, photo = shared / "models/onnx/yolox_nano.onnx", shared / "images/cat.png"
    cv2 = require_module("cv2")
    frame, padded = cv2.imread(str(photo)), np.full((416, 416, 3), 114, np.float32)
    size = np.array(frame.shape[1::-1])
    width, height = np.rint(size * 416 / size.max()).astype(int)
    padded[:height, :width] = cv2.resize(frame, (width, height))
    (raw,) = runtime_session(model)({"images": padded.transpose(2, 0, 1)[None]}).values()
    (cat,) = expected_boxes(decoded("yolox", raw[0], (416, 416)), 0.25, 0.45)
    assert cat[5] == 15

    Path("names.txt").write_text("\n".join(["other"] * 15 + ["cat"]))
    folder = export(
        model, *["--bgr", "--preset=raw", "--fit=letterbox", "--fill=114", "--boxes", "--labels=names.txt"]
    )
    for viewport in PHONE, DESKTOP:
        give(page := visit(folder, viewport), photo)
        assert scores(page) == {"cat": pytest.approx(cat[4], abs=0.001)}
        is_outline = (
            np.abs(drawn(page) - 255 * np.array(colorsys.hsv_to_rgb(15 * 0.618 % 1, 0.8, 1))).max(2) < 8
        )
        assert edges_of(is_outline) == pytest.approx((cat[:4] / ([width, height] * 2)).clip(0, 1), abs=0.012)
        assert page.locator("#marks b").inner_text() == f"cat {cat[4]:.2f}"


@pytest.mark.slow
def test_a_classifier_waits_for_the_values_that_its_file_does_not_state(shared, export, visit):
    model, photo = shared / "models/tflite/mobilenet_v1_025_f32.tflite", shared / "images/cat.png"
    page = visit(export(model, "--labels", labels := shared / "images/imagenet_labels.txt"), PHONE)
    page.set_input_files("#file", photo)
    page.get_by_text("Choose the values").wait_for()
    assert not rows(page) and "does not state" in page.inner_text("#why")

    choose(page, "Values", "signed")
    pixels = np.float32(ImageOps.fit(Image.open(photo).convert("RGB"), (224, 224), Image.BILINEAR))
    ((expected,),) = litert_session(model)({"input": pixels[None] / 127.5 - 1}).values()
    names = labels.read_text().splitlines()
    assert rows(page)[0][0] == "Egyptian cat"
    assert scores(page) == pytest.approx(
        {names[i]: expected[i] for i in np.argsort(-expected)[:5]}, abs=0.002
    )


@pytest.mark.slow
def test_a_segmenter_draws_the_mask_that_litert_finds(shared, export, visit):
    model, photo = shared / "models/tflite/mp_selfie.tflite", shared / "images/astronaut.png"
    give(page := visit(export(model, "--preset", "unit", "--antialias")), photo)
    pixels = np.float32(Image.open(photo).convert("RGB").resize((256, 256), Image.BILINEAR))
    (expected,) = litert_session(model, "AUTO")({"input_1": pixels[None] / 255}).values()
    is_person = np.asarray(Image.fromarray(np.uint8(drawn_mask(page)[..., 0])).resize((256, 256))) > 127
    assert 0.3 < is_person.mean() < 0.7
    assert np.mean(is_person == (expected.squeeze() > 0.5)) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sides", "options"),
    [
        ("48,64", ""),
        ("h,w", "--shape x=1,3,32:96:32,32:96:32"),
        ("48,64", "--preset unit --fit stretch"),
        ("48,64", "--preset unit --fit crop --source bgr"),
        ("48,64", "--preset unit --fit letterbox"),
        ("48,64", "--preset unit --fit letterbox --align centre --shape x=90,160,4"),
        ("h,w", "--preset unit --fit letterbox --size frame --multiple 64 --shape x=1:100,1:100,4"),
    ],
)
def test_a_mask_lines_up_with_the_photo(export, visit, sides, options):
    page, patch = visit(export(green_channel(sides), *options.split())), (0.3, 0.35, 0.55, 0.7)
    if not (has_frame := "--fit" in options):
        page.get_by_label("Values").select_option("unit")
    for size in (600, 300), (350, 500):
        with_patch(size, patch).save("patch.png")
        give(page, "patch.png")
        for fit in [None] if has_frame else ["crop", "letterbox", "stretch"]:
            if fit:
                choose(page, "Fit", fit)
            assert edges_of(drawn_mask(page)[..., 0] > 127) == pytest.approx(patch, abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "body"),
    [
        ("float[1,3,32,32]", "y = Identity (x)"),
        ("float[1,2,32,32]", "y = Gather <axis = 1> (x, two)"),
        ("float[1,32,32,5]", "p = Gather <axis = 1> (x, five) y = Transpose <perm = [0, 2, 3, 1]> (p)"),
        ("int64[1,32,32]", "y = ArgMax <axis = 1, keepdims = 0> (x)"),
        ("float[32,32]", "y = ReduceSumSquare <axes = [0, 1], keepdims = 0> (x)"),
    ],
)
def test_outputs_have_the_colours_that_run_gives_them(cli, export, visit, output, body):
    text = f"g (float[1,3,32,32] x) => ({output} y) {{ {body} }}"
    model = saved("a.onnx", text, two=ints(2, 0), five=ints(0, 0, 1, 1, 2))
    quarters = np.uint8([[ORANGE, (20, 230, 90)], [(60, 10, 250), (250, 240, 200)]])
    Image.fromarray(quarters).resize((32, 32), Image.NEAREST).save("quarters.png")
    assert cli("run", model, "quarters.png", "--preset", "unit", "--bgr", "-o", "run.png").code == 0
    give(page := visit(export(model, "--preset", "unit", "--bgr")), "quarters.png")
    shown, step = drawn_mask(page), round(page.locator("#view").bounding_box()["width"] / 4)
    expected = np.asarray(Image.open("run.png").convert("RGB"))[8::16, 8::16]
    assert np.abs(shown[step :: 2 * step, step :: 2 * step] - expected).max() <= 1


def quantised_means(dtype, grid):
    net = LiteNet()
    x = net.input(np.zeros((1, 16, 16, 3), dtype), grid)
    net.add("MEAN", x, np.int32([1, 2]), options="Reducer", dtype=dtype, grid=grid)
    Path("means.tflite").write_bytes(net.model())
    return "means.tflite"


def real_scores(cli, model, photo, *options):
    (answer,) = cli("run", model, photo, "--top", 5, "--json", *options).json["results"]
    return pytest.approx({entry["label"]: entry["score"] for entry in answer["top"]}, abs=0.001)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "presets"),
    [
        (channel_means, ["unit", "signed", "imagenet", "raw"]),
        (lambda: channel_means("1,1,16,16"), ["unit", "signed", "raw"]),
        (lambda: quantised_means(np.int8, (0.011, -3)), ["unit", "signed", "imagenet", "raw"]),
        (lambda: quantised_means(np.uint8, (0.011, 130)), ["unit", "signed", "imagenet", "raw"]),
    ],
)
def test_each_choice_gives_the_pixels_that_run_does(cli, export, visit, make, presets):
    page = visit(export(model := make()))
    values = page.get_by_label("Values")
    assert values.input_value() == ("raw" if model.endswith(".tflite") else "")
    assert values.evaluate("(list) => [...list.options].map((x) => x.value).filter(Boolean)") == presets
    values.select_option("raw")
    give(page, flat())
    for preset, order in zip(presets, ["rgb", "rgb", "bgr", "bgr"], strict=False):
        choose(page, "Order", order)
        choose(page, "Values", preset)
        assert scores(page) == real_scores(cli, model, "flat.png", "--preset", preset, f"--{order}")


@pytest.mark.slow
def test_what_the_files_state_needs_no_choice(cli, export, visit):
    config = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.6, 0.7], "do_flip_channel_order": True}
    Path("preprocessor_config.json").write_text(json.dumps(config))
    page = visit(export(model := channel_means("n,3,16,16"), "--shape", "1:4,3,16,16"))
    assert "preprocessor_config.json" in page.inner_text("#why")
    for colour, mode in (ORANGE, "RGB"), ((0, 0, 0, 0), "RGBA"):
        give(page, flat(colour, mode))
        assert scores(page) == real_scores(cli, model, "flat.png")


@pytest.mark.slow
def test_a_grey_frame_is_made_in_the_page(export, visit):
    give(page := visit(export(channel_means("1,1,16,16"), "--source", "gray", "--preset", "raw")), flat())
    assert scores(page) == {"class 0": Image.open("flat.png").convert("L").getpixel((0, 0))}


@pytest.mark.slow
def test_packed_labels_keep_a_background_that_the_model_has(export, visit):
    with zipfile.ZipFile(model := quantised_means(np.uint8, (1 / 255, 0)), "a") as archive:
        archive.writestr("labels.txt", "background\ngreen\nblue\n")
    give(page := visit(export(model)), flat())
    assert list(scores(page)) == ["background", "green", "blue"]


@pytest.mark.slow
def test_boxes_need_no_preprocess(cli, export, visit):
    notes = {"author": "Ultralytics", "task": "detect", "names": {0: "ant", 1: "bee", 2: "cow"}}
    onnx.save(with_metadata(as_exported("yolov8"), **notes), "yolo.onnx")
    with_patch((300, 400), (0.2, 0.3, 0.7, 0.6)).save("patch.png")
    options = "--score", 0.01, "--max-boxes", 1
    (box,) = cli("run", "yolo.onnx", "patch.png", "--json", *options).json["results"][0]["boxes"]
    give(page := visit(export("yolo.onnx", *options)), "patch.png")
    assert scores(page) == {box["label"]: pytest.approx(box["score"], abs=0.002)}
    view, mark = (page.locator(part).bounding_box() for part in ("#view", "#marks div"))
    left, top = mark["x"] - view["x"], mark["y"] - view["y"]
    edges = np.array([left, top, left + mark["width"], top + mark["height"]]) * 300 / view["width"]
    assert edges == pytest.approx(box["box"], abs=1)


@pytest.mark.slow
def test_a_detector_without_boxes_lists_its_outputs_and_names_the_option(export, visit):
    onnx.save(as_exported("yolov8"), "yolo.onnx")
    give(page := visit(export("yolo.onnx", "--preset", "unit"), PHONE), flat())
    assert rows(page)[0][0].endswith("[1, 7, 126]") and "--boxes" in page.inner_text("#note")
    assert not page.is_visible("#mask")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classes", "boxes", "outputs"])
def test_text_from_the_model_stays_text(cli, visit, kind):
    model = as_exported("yolov8") if kind != "classes" else onnx.load(channel_means())
    for info in model.graph.input[0], model.graph.output[0]:
        for names in [x for node in model.graph.node for x in (node.input, node.output)]:
            names[:] = [HOSTILE + name if name == info.name else name for name in names]
        info.name = HOSTILE + info.name
    options = {"preprocess": Preprocess("rgba", mean=0, std=255)}
    options |= {"postprocess": Boxes(0.01, head="yolov8", limit=3)} if kind == "boxes" else {}
    if kind == "classes":
        options["labels"] = [HOSTILE] * 3
    else:
        with_metadata(model, names={i: HOSTILE.replace("'", "").replace("\\", "") for i in range(3)})
    lanewise.export(model, "web", target="wasm", threads=1, **options)
    give(page := visit("web", PHONE), flat())
    assert rows(page) and all(text.startswith(HOSTILE[:50]) for text, _ in rows(page))
    page.set_input_files("#file", {"name": HOSTILE, "mimeType": "image/png", "buffer": b"no"})
    assert page.wait_for_selector("#error").text_content().startswith(f"{HOSTILE} is not a picture")
    assert page.locator("img").count() == 0 and page.evaluate("window.ran") is None


@pytest.mark.slow
def test_a_large_photo_from_a_phone_is_turned_upright(export, visit):
    patch, tags = (0.1, 0.2, 0.4, 0.6), Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    with_patch((4500, 6000), patch).transpose(Image.ROTATE_90).save("phone.jpg", exif=tags)
    give(page := visit(export(green_channel(), "--preset", "unit"), PHONE), "phone.jpg")
    shown = drawn_mask(page)
    assert shown.shape[1] / shown.shape[0] == pytest.approx(0.75, abs=0.01)
    assert edges_of(shown[..., 0] > 127) == pytest.approx(patch, abs=0.015)


@pytest.mark.slow
def test_a_photo_comes_by_the_keyboard_a_drop_or_a_paste(export, visit):
    page = visit(export(channel_means(), "--preset", "raw"))
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Tab")
        page.wait_for_selector("#choose:focus")
        page.keyboard.press("Enter")
    answering(page, lambda: chooser.value.set_files(flat((9, 0, 0))))
    assert rows(page)[0] == ("class 0", "9.000")

    def files(colour):
        return page.evaluate_handle(_FILES, list(Path(flat(colour)).read_bytes()))

    answering(page, lambda: page.dispatch_event("#stage", "drop", {"dataTransfer": files((0, 8, 0))}))
    assert rows(page)[0] == ("class 1", "8.000")
    paste = "(clipboardData) => document.dispatchEvent(new ClipboardEvent('paste', { clipboardData }))"
    answering(page, lambda: page.evaluate(paste, files((0, 0, 7))))
    assert rows(page)[0] == ("class 2", "7.000")


@pytest.mark.slow
def test_the_camera_starts_and_stops(export, visit):
    page = visit(export(channel_means(), "--preset", "raw"), permissions=["camera"])
    page.evaluate(
        """() => {
          const devices = navigator.mediaDevices, open = devices.getUserMedia.bind(devices);
          devices.getUserMedia = async (wishes) => (window.media = await open(wishes));
        }"""
    )
    for stop in lambda: page.click("text=Stop the camera"), lambda: give(page, flat()):
        answering(page, lambda: page.click("text=Use the camera"))
        assert rows(page)[0][0] == "class 1"  # Chromium's fake picture is green, and moves
        first = page.inner_text("#list")
        page.wait_for_function("(first) => document.getElementById('list').innerText !== first", arg=first)
        stop()
        page.wait_for_function("!media.active")
    page.wait_for_function("document.querySelector('#list b').textContent === '200.000'")


@pytest.mark.slow
def test_each_failure_says_what_to_do(export, visit):
    page = visit(folder := export(channel_means(), "--preset", "raw"), PHONE)
    page.click("text=Use the camera")
    assert "The camera was refused" in page.wait_for_selector("#error").inner_text()
    page.evaluate(
        "() => { navigator.mediaDevices.getUserMedia = () => Promise.reject({ name: 'NotFoundError' }) }"
    )
    page.click("text=Use the camera")
    page.get_by_text("No camera was found").wait_for()
    give(page, flat())
    assert not page.is_visible("#error")

    address = page.url
    page.route(
        "http://insecure.test/**",
        lambda x: x.fulfill(path=folder / (urlsplit(x.request.url).path[1:] or "index.html")),
    )
    page.goto("http://insecure.test/")
    page.click("text=Use the camera")
    assert "HTTPS or localhost" in page.wait_for_selector("#error").inner_text()

    page.goto((folder / "index.html").as_uri())
    assert "python3 -m http.server" in page.wait_for_selector("#error").inner_text()
    (folder / "model.weights").unlink()
    page.goto(address)
    assert re.search("did not load.*model.weights", page.wait_for_selector("#error").inner_text())
    assert page.is_disabled("#choose") and page.is_disabled("#camera")


@pytest.mark.slow
def test_reloading_shows_a_new_export_whatever_the_browser_has_cached(export, browser):
    folder = export(channel_means(), "--preset", "raw")
    for path in folder.iterdir():  # the server compares whole seconds
        os.utime(path, (0, 0))
    with serving(folder, caching="max-age=600") as address, opened(browser, address) as page:
        page.set_default_timeout(5000)
        give(page, flat())
        assert scores(page)["class 0"] == ORANGE[0]
        export(channel_means(), "--preset", "unit")
        page.reload()
        give(page, flat())
        assert scores(page)["class 0"] == round(ORANGE[0] / 255, 3)


def test_an_export_removes_only_what_is_left_of_its_own_earlier_one(export):
    sound = saved("sound.onnx", "g (float[1,40] x) => (float[1,40] y) { y = Neg (x) }")
    folder = export(channel_means())
    (folder / "model.uint8.wasm").write_bytes(sealed(b"", ".wasm"))
    (folder / "model.int8.wasm").write_bytes(b"edited")
    before = set(os.listdir(export(sound, "--name", "other")))
    assert before - set(os.listdir(export(sound))) == {"index.html", "model.uint8.wasm"}


def test_the_page_never_replaces_the_model(cli):
    model = Path(channel_means()).rename("index.html")
    contents = model.read_bytes()
    outcome = cli("export", model, "--target", "wasm", "-t", 1, "-o", ".", "--force")
    assert "would overwrite the input" in outcome.err and model.read_bytes() == contents
