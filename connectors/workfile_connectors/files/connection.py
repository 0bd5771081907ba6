"""The fields of a files connection."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FilesConnection:
    """Every worker must see the same folder.

    - `folder`: It must exist. A relative path starts at the project's folder.
    - `read_only`: Refuse to write and to delete.
    - `max_bytes`: The largest file that is read into a value. `files.fetch` has no limit.
    """

    folder: str
    read_only: bool = False
    max_bytes: int = 4 * 1024 * 1024

    def __post_init__(self) -> None:
        if not self.folder or "\0" in self.folder:
            raise ValueError("folder must be the path of a folder.")
        if self.max_bytes < 1:
            raise ValueError("max_bytes must be positive.")
