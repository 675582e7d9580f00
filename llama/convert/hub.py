"""Repositories on the Hugging Face Hub."""

import errno
import hashlib
import logging
import re
from http import HTTPStatus
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, errors, get_session, hf_hub_download, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import tqdm

from llama.convert.progress import announce
from llama.convert.repository import Repository
from llama.errors import DownloadError, FileAccessError, LlamaError, ModelNotFoundError

logger = logging.getLogger(__name__)

LISTING_TIMEOUT_SECONDS = 30
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.ENOTDIR, errno.EEXIST)


class _NoBar(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]


def snapshots_of(repo_id: str) -> Path:
    """The folder that has a folder of downloads for each revision."""
    return Path(constants.HF_HUB_CACHE, f"models--{repo_id.replace('/', '--')}", "snapshots")


class HubRepository(Repository):
    """A repository's latest revision or, when the Hub is out of reach, the one downloaded before."""

    def __init__(self, repo_id: str, *, progress: bool) -> None:
        self.label = repo_id
        self.name = repo_id.partition("/")[2]
        self._progress = progress
        self._snapshots = snapshots_of(repo_id)
        try:
            info = HfApi().model_info(repo_id, timeout=LISTING_TIMEOUT_SECONDS)
        except Exception as error:  # the client raises its HTTP library's errors, which change between versions
            self.outage = self._explain(error)
            if isinstance(error, errors.RepositoryNotFoundError) or not self._use_latest_snapshot():
                raise self.outage from error
            logger.info("%s; using the files downloaded before", self.outage)
            return
        self._commit = info.sha or ""
        if not re.fullmatch(r"[0-9a-f]{40,64}", self._commit):
            raise DownloadError(f"{constants.ENDPOINT} gave no revision for '{repo_id}'")
        self.files = sorted(sibling.rfilename for sibling in info.siblings or [])

    def revision(self) -> str:
        # An earlier download may lack an optional file, such as the chat template. That makes it another checkpoint.
        return hashlib.sha256(ascii([self._commit, self.settings_files()]).encode()).hexdigest()

    def fetch(self, file: str) -> Path:
        if self.outage:
            return self._snapshots / self._commit / file
        is_large = file.lower().endswith((".safetensors", ".gguf"))
        shown = self._progress and is_large and not (self._snapshots / self._commit / file).exists()
        if shown:
            announce(f"Downloading {file!r} from {self.label}")
        try:
            path = hf_hub_download(self.label, file, revision=self._commit, tqdm_class=None if shown else _NoBar)
        except Exception as error:
            raise self._explain(error) from error
        return Path(path)

    def read_range(self, file: str, start: int, size: int) -> bytes:
        """Downloads only those bytes."""
        if self.outage or (self._snapshots / self._commit / file).exists():
            return super().read_range(file, start, size)
        url = hf_hub_url(self.label, file, revision=self._commit)
        headers = build_hf_headers() | {"Range": f"bytes={start}-{start + size - 1}", "Accept-Encoding": "identity"}
        data = bytearray()
        try:
            with get_session().stream(
                "GET", url, headers=headers, follow_redirects=True, timeout=LISTING_TIMEOUT_SECONDS
            ) as response:
                if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return b""
                hf_raise_for_status(response)
                # A server may ignore the range, and send the file from its start.
                skipped = 0 if response.status_code == HTTPStatus.PARTIAL_CONTENT else start
                for piece in response.iter_bytes():
                    data += piece
                    if len(data) >= skipped + size:
                        break
        except Exception as error:
            raise self._explain(error) from error
        return bytes(data[skipped : skipped + size])

    def _use_latest_snapshot(self) -> bool:
        try:
            snapshot = max(self._snapshots.iterdir(), key=lambda folder: folder.stat().st_mtime_ns)
        except (OSError, ValueError):
            return False
        self._commit = snapshot.name
        self.files = sorted(file.relative_to(snapshot).as_posix() for file in snapshot.rglob("*") if file.is_file())
        return True

    def _explain(self, error: BaseException) -> LlamaError:
        repo_id, hub = self.label, constants.ENDPOINT
        if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
            error = error.__cause__
        match error:
            case errors.GatedRepoError():
                return DownloadError(
                    f"'{repo_id}' is gated: ask for access at {hub}/{repo_id}, then run `hf auth login` or set HF_TOKEN"
                )
            case errors.RepositoryNotFoundError() | errors.HFValidationError():
                return ModelNotFoundError(
                    f"'{repo_id}' is neither a local path nor a repository on {hub} (a private one needs HF_TOKEN)"
                )
            case errors.OfflineModeIsEnabled():
                return DownloadError(f"'{repo_id}' is not in the cache, and HF_HUB_OFFLINE forbids downloading it")
            case errors.HfHubHTTPError():
                status = error.response.status_code
                hint = " (check the spelling; a private repository needs HF_TOKEN)" if status in (401, 403) else ""
                return DownloadError(f"cannot download '{repo_id}': {hub} answered HTTP {status}{hint}")
            case OSError() if error.errno in DISK_ERRORS:
                return FileAccessError(f"cannot save '{repo_id}' in '{constants.HF_HUB_CACHE}': {error.strerror}")
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        return DownloadError(f"cannot download '{repo_id}' from {hub}: {cause}")
