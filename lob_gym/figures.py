"""Defines the figure that every ``plot`` returns, and writes figures to files."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from lob_gym.errors import SettingError
from lob_gym.files import replacing

_UNDATED_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
"""Leaves the date out of a file, so that the same figure always gives the same bytes."""


class Chart(Figure):
    """A matplotlib figure that a notebook shows, although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def save_figure(figure: Figure, path: Path, dpi: float = 110) -> None:
    """Write a figure atomically, in the format that the path ends in."""
    file_type = path.suffix.lower().lstrip(".")
    if file_type not in figure.canvas.get_supported_filetypes():
        raise SettingError(f"{path} must end in a picture format, such as .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise SettingError(f"there is no folder {path.parent}")
    with replacing(path) as file:
        figure.savefig(file, format=file_type, dpi=dpi, metadata=_UNDATED_METADATA.get(file_type))
