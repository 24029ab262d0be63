"""What `lanewise run` leaves to the model, which it cannot know before that is parsed."""

from dataclasses import replace

from lanewise.importers.ends.pictures import PictureInput
from lanewise.importers.ends.stated import Statements
from lanewise.program.preprocess import Preprocess


def for_run(
    asked: Preprocess, picks_resizing: bool, picture: PictureInput, statements: Statements
) -> Preprocess:
    """Resizing is Pillow's, or OpenCV's for an Ultralytics model that was trained on that."""
    if picks_resizing:
        is_opencv = statements.is_ultralytics and statements.notes.get("task") != "classify"
        asked = replace(asked, antialias=not is_opencv)
    return replace(asked, source="rgba") if picture.channels == 4 and asked.source == "rgb" else asked
