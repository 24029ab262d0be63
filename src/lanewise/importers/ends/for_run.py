"""What `lanewise run` leaves to the model, which it cannot know before that is parsed."""

from dataclasses import dataclass, fields, replace

from lanewise.importers.ends.pictures import PictureInput
from lanewise.importers.ends.stated import Statements
from lanewise.program.ends import Ends


@dataclass(frozen=True, kw_only=True)
class RunEnds(Ends):
    """The source is given as "rgb", and becomes "rgba" for a model of four channels."""

    is_for_run: bool = True
    picks_resizing: bool = True  # Pillow's, or OpenCV's for an Ultralytics model that was trained on that

    def for_model(self, picture: PictureInput | None, statements: Statements) -> Ends:
        ends = Ends(**{field.name: getattr(self, field.name) for field in fields(Ends)})
        if not (asked := self.preprocess):
            return ends
        if self.picks_resizing:
            is_opencv = statements.is_ultralytics and statements.notes.get("task") != "classify"
            asked = replace(asked, antialias=not is_opencv)
        source = "rgba" if picture and picture.channels == 4 else asked.source
        return replace(ends, preprocess=replace(asked, source=source))
