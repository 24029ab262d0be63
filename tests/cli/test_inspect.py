import numpy as np

from tests.support.small_models import saved, two_layers


def test_what_a_model_is_and_what_was_fused(cli, net):
    report = cli("inspect", net, "--json").json
    assert report["inputs"][0]["shape"] == [1, 3, 16, 16] and report["operators"] == {"Conv": 2, "Relu": 1}
    assert (report["weights"], report["multiply_adds"], report["fallbacks"]) == (248, 63_488, [])
    assert any({"Conv 'stem'", "Relu 'gate'"} <= set(step["nodes"]) for step in report["steps"])
    assert "63,488" in cli("inspect", net).out


def test_a_note_says_why_a_layer_was_left_as_it_is(cli, net):
    text = "g (float[1,32,30,30] x) => (float[1,32,28,28] y) { [box] a = Conv (x, w) y = Mul (a, s) }"
    saved("m.onnx", text, w=np.ones((32, 32, 3, 3), np.float32), s=np.float32(0.1))
    out = cli("inspect", "m.onnx").out
    assert "Conv 'box': only the direct method in float32, as a filter is in multiples of 1/256" in out
    assert "Conv 'box': no scale is folded" in out
    assert not any(step["notes"] for step in cli("inspect", net, "--json").json["steps"])


def test_code(cli, net):
    ir, assembly = cli("inspect", net, "--ir", 0).out, cli("inspect", net, "--asm", 0).out
    assert "define " in ir and "define " not in assembly and "ret" in assembly
    assert "no step 99" in cli("inspect", net, "--asm", 99).err


def test_a_dynamic_model_has_steps_once_it_has_a_shape(cli):
    two_layers("m.onnx", "n,3,h,w")
    code, out, _ = cli("inspect", "m.onnx")
    assert code == 0 and "[n, 3, h, w]" in out and "--shape" in out
    assert cli("inspect", "m.onnx", "--shape", "x=2,3,16,16", "--json").json["multiply_adds"] == 2 * 63_488


def test_a_node_that_specialises_an_open_axis_is_named(cli):
    text = """g (float[n,h,w] x) => (float[n,h,w] y) {
        s = Shape <start = 1, end = 2> (x)
        f = Cast <to = 1> (s)
        [root] r = Sqrt (f)
        y = Mul (x, r)
    }"""
    saved("m.onnx", text)
    (entry,) = cli("inspect", "m.onnx", "--shape", "2x9x5", "--json").json["specialised"]
    assert entry == {"tensor": "x", "axis": 1, "nodes": ["Sqrt 'root'"]}
    assert "axis 1 of 'x' may need a new plan" in cli("inspect", "m.onnx", "--shape", "2x9x5").out
    two_layers("m.onnx", "n,3,h,w")
    assert cli("inspect", "m.onnx", "--shape", "2x3x16x16", "--json").json["specialised"] == []


def test_fallbacks_are_listed(cli):
    saved("m.onnx", "g (float[3,3] x) => (float y) { a = Relu (x) [odd] d = Det (a) y = Neg (d) }")
    report = cli("inspect", "m.onnx", "--json").json
    assert report["fallbacks"] == [{"node": "Det 'odd'", "operator": "Det"}] and len(report["steps"]) == 2


def test_a_model_that_cannot_run_is_described_with_the_reason(cli):
    saved("m.onnx", "g (float[5] x) => (float[5] y) { a = acme.Warp (x) y = Relu (a) }")
    code, out, _ = cli("inspect", "m.onnx")
    assert code == 0 and "x  float32 [5]" in out and "acme.Warp 1, Relu 1" in out
    assert "cannot run this model: unsupported operators: acme.Warp" in out


def test_names_stay_text(cli):
    saved("m.onnx", 'g (float[5] "[red]\x1b[2J") => (float[5] y) { y = Relu ("[red]\x1b[2J") }')
    assert "[red]\\x1b[2J  float32" in cli("inspect", "m.onnx").out


def test_tflite(cli, shared):
    report = cli("inspect", shared / "models/tflite/vww_int8.tflite", "--json").json
    assert report["operators"]["DEPTHWISE_CONV_2D"] == 13 and report["inputs"][0]["zero_point"] == -128


def test_steps_are_those_that_run_when_a_batch_goes_image_by_image(cli):
    """One image is several times as large as the cache of any target."""
    text = "g (float[N,8,512,512] x) => (float[N,8,512,512] y) { a = Conv (x, w) y = Conv (a, w) }"
    saved("m.onnx", text, w=np.ones((8, 8, 1, 1), np.float32))
    one, three = (cli("inspect", "m.onnx", "--shape", f"{n}x8x512x512", "--json").json for n in (1, 3))
    assert {step["passes"] for step in three["steps"]} == {3}
    assert (three["multiply_adds"], three["arena_bytes"]) == (3 * one["multiply_adds"], one["arena_bytes"])
    *timed, _ = cli("profile", "m.onnx", "--shape", "3x8x512x512", "--json").json["steps"]
    assert [(s["kernel"], s["flops"]) for s in timed] == [
        (s["label"], 2 * s["multiply_adds"]) for s in three["steps"]
    ]
