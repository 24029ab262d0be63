// The input of a model with a Preprocess: the photo itself, unless the export has narrowed a frame's sizes.

const scratch = element("canvas");

function inputOf(photo, { given, outer }) {
  const pen = penFor(scratch, outer, `rgb(${input.fill})`);
  pen.drawImage(photo, given.e, given.f, given.a, given.d);
  return pen.getImageData(0, 0, ...outer);
}
