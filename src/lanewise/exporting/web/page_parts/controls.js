// Loading, photos and the camera.

// A phone's photo is reduced to this.
const LONGEST_SIDE = 2048;
const CAMERA_ERRORS = {
  NotAllowedError: "The camera was refused. Allow it in the browser's settings for this site.",
  NotFoundError: "No camera was found.",
};
// Each photo and each start or stop of the camera takes a turn, which ends the work of the one before.
let model, stream, camera, turn = 0;
const complain = (text) => ($("error").textContent = text);
const release = (media) => media?.getTracks().forEach((track) => track.stop());

function nextTurn(problem = "") {
  release(camera);
  camera = null;
  $("camera").textContent = "Use the camera";
  $("results").ariaLive = "polite";
  complain(problem);
  return ++turn;
}

async function run() {
  if (!chosen.values) return show({ note: "Choose the values of the pixels, below." });
  try {
    const placing = fitted($("photo"), chosen.fit);
    const feeds = { [input.name]: inputOf($("photo"), placing) };
    let outputs, time = Infinity;
    // The browser optimises the code during its first runs, so a photo gets a few.
    for (let left = camera ? 1 : 5, end = performance.now() + 300; left-- && performance.now() < end; ) {
      if (!camera) stream.reset();
      const start = performance.now();
      outputs = await stream.run(feeds);
      time = Math.min(time, performance.now() - start);
    }
    const about = `Input: ${chosen.fit} to ${placing.size.join(" \xd7 ")}. ` +
      `The time is the model's alone, on one thread with ${model.relaxed ? "relaxed" : "plain"} SIMD.`;
    show({ ...describe(outputs, placing), time: `${time.toFixed(1)} ms`, about });
  } catch (error) {
    show({});
    nextTurn(`The model could not run: ${error.message}`);
  }
}

function runOn(source, width, height) {
  const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  const size = [width, height].map((side) => Math.round(side * scale) || 1);
  penFor($("photo"), size, "#fff").drawImage(source, 0, 0, ...size);
  $("view").style.setProperty("--ratio", width / height);
  $("view").hidden = false;
  $("empty").hidden = true;
  return run();
}

async function openPhoto(file) {
  if (!(await loading)) return;
  if (!file) return complain("That is not a file. Save the picture first, or copy and paste it.");
  const mine = nextTurn(), image = new Image();
  image.src = URL.createObjectURL(file);
  const isRead = await image.decode().then(() => image.width, () => false);
  URL.revokeObjectURL(image.src);
  if (mine !== turn) return;
  if (isRead) runOn(image, image.width, image.height);
  else complain(`${file.name} is not a picture that this browser can read. Try a JPEG or PNG.`);
}

async function film() {
  const mine = nextTurn();
  if (!isSecureContext) return complain("Browsers give the camera only to pages on HTTPS or localhost.");
  try {
    const srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    if (mine !== turn) return release(srcObject);
    camera = srcObject;
    camera.getTracks()[0].onended = () => nextTurn("The camera has stopped.");
    $("camera").textContent = "Stop the camera";
    $("results").ariaLive = "off";
    const video = Object.assign(element("video"), { srcObject, muted: true, playsInline: true });
    await video.play();
    stream.reset();
    while (mine === turn) {
      if (video.videoWidth) await runOn(video, video.videoWidth, video.videoHeight);
      await new Promise(requestAnimationFrame);
    }
  } catch (error) {
    if (mine === turn) nextTurn(CAMERA_ERRORS[error.name] ?? `The camera did not start: ${error.message}`);
  }
}

async function start() {
  try {
    if (location.protocol === "file:") {
      throw Error('it needs a server. In this folder, run "python3 -m http.server" and open localhost:8000.');
    }
    model = await (await importModel()).load();
    stream = model.stream();
    $("choose").disabled = $("camera").disabled = false;
    $("status").textContent = "Choose, drop or paste a photo, or use the camera.";
    return true;
  } catch (error) {
    $("status").textContent = "No model";
    complain(`The model did not load: ${error.message}`);
  }
}

$("choose").onclick = () => $("file").click();
$("camera").onclick = () => (camera ? nextTurn() : film());
$("file").onchange = ({ target }) => {
  if (target.files[0]) openPhoto(target.files[0]);
  target.value = "";
};
document.onpaste = ({ clipboardData: { files } }) => files[0] && openPhoto(files[0]);
ondragover = ondragleave = ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("over", event.type === "dragover");
  if (event.type === "drop") openPhoto(event.dataTransfer.files[0]);
};
const loading = start();
