"""A Hugging Face repository, and the copies of it in huggingface-hub's own cache."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants

from ...kernels.errors import SamebitError
from ...kernels.storage import replacing
from .progress import ByteProgress

log = logging.getLogger(__name__)

LISTING_TIMEOUT_SECONDS = 15


def repositories() -> list[str]:
    """Those of which anything was downloaded."""
    folders = sorted(Path(constants.HF_HUB_CACHE).glob("models--*--*"))
    return [folder.name.removeprefix("models--").replace("--", "/", 1) for folder in folders]


def snapshots(repository: str) -> list[Path]:
    """Folders of files that were downloaded earlier, newest first."""
    wanted = f"models--{repository.replace('/', '--')}".lower()  # the Hub ignores letter case
    folders = [path for path in Path(constants.HF_HUB_CACHE).glob("models--*") if path.name.lower() == wanted]
    found = [snapshot for folder in folders for snapshot in folder.glob("snapshots/*")]
    return sorted(found, key=lambda snapshot: snapshot.stat().st_mtime_ns, reverse=True)


@dataclass(frozen=True)
class Listing:
    repository: str
    commit: str | None
    names: list[str]

    @staticmethod
    def fetch(repository: str) -> Listing:
        from huggingface_hub import HfApi  # slow to import, and a warm start does without it

        try:
            info = HfApi().model_info(repository, timeout=LISTING_TIMEOUT_SECONDS)
        except Exception as error:  # its HTTP client's errors share no base with its own
            raise _failure(repository, error) from error
        return Listing(repository, info.sha, [sibling.rfilename for sibling in info.siblings or []])

    def download(self, names: Iterable[str]) -> Path:
        """Fetches files in the order given, and gives the folder that holds them."""
        from huggingface_hub import hf_hub_download

        folder = Path()
        for name in names:
            if name not in self.names:
                raise SamebitError(f"{self.repository} lacks {name}")
            log.info("fetching %s from %s", name, self.repository)
            try:
                path = hf_hub_download(
                    self.repository,
                    name,
                    revision=self.commit,
                    tqdm_class=ByteProgress,
                )
            except Exception as error:
                raise _failure(f"{name} from {self.repository}", error) from error
            folder = Path(path).parents[name.count("/")]
            _note_main(folder)
        return folder


def _note_main(snapshot: Path) -> None:
    """Files are fetched by commit, so that shards agree. Other tools find them offline through this note."""
    with replacing(snapshot.parents[1] / "refs" / "main") as partial:
        partial.write_text(snapshot.name)


def _failure(what: str, error: Exception) -> SamebitError:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        cause = "it is gated: accept its terms on Hugging Face, and set HF_TOKEN"
    elif isinstance(error, errors.RepositoryNotFoundError):
        cause = "there is no such file, folder or Hugging Face repository (a private one needs HF_TOKEN)"
    elif isinstance(error, errors.OfflineModeIsEnabled):
        cause = "it has not been downloaded, and HF_HUB_OFFLINE is set"
    elif isinstance(error, errors.HfHubHTTPError):
        cause = f"{constants.ENDPOINT} answered HTTP {error.response.status_code}"
    else:
        cause = " ".join(str(error).split()) or type(error).__name__
    return SamebitError(f"cannot download {what}: {cause}")
