"""A browser cell as a webm video: each step's screenshot, above a caption with its action and URL.

Everything here does blocking I/O.
"""

import io
import shutil
import subprocess
import tempfile
from pathlib import Path

from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.text import one_line
from pawbench_mcp.tasks.model.files import Blobs, read_bytes
from pawbench_mcp.tasks.model.masking import Secrets
from pawbench_mcp.tasks.model.trace import Step, Trace

STEP_SECONDS = 2
CAPTION_PIXELS = 56
ENCODING_SECONDS = 600


def browser_steps(record: CellRecord, blobs: Blobs) -> list[Step]:
    """Return the steps in which a cell used its browser. An agent may have had one, and used only its shell."""
    episode = record.episode
    if not (episode and episode.setting.browser):
        return []
    return [step for step in Trace.load(blobs, episode.trace).steps if step.action]


def write_video(steps: list[Step], blobs: Blobs, secrets: Secrets, destination: Path) -> None:
    """Raises InputError if ffmpeg is missing or fails."""
    if not shutil.which("ffmpeg"):
        raise InputError("A video needs ffmpeg, which is not on PATH. Install it (apt install ffmpeg).")

    with tempfile.TemporaryDirectory(prefix="pawbench-video-") as folder:
        for number, step in enumerate(steps, start=1):
            step = secrets.mask_model(step)  # No search finds text once it has been drawn.
            caption = f"{number} of {len(steps)}: {step.action}"
            screenshot = read_bytes(blobs, step.images[0].digest)
            _draw_frame(screenshot, [caption, step.url], Path(folder, f"{number}.png"))

        command = ["ffmpeg", "-loglevel", "error", "-framerate", f"1/{STEP_SECONDS}", "-i", "%d.png"]
        command += ["-c:v", "libvpx", "-pix_fmt", "yuv420p", "-crf", "8", "-b:v", "2M", "video.webm"]
        try:
            subprocess.run(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=ENCODING_SECONDS,
                check=True,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"ffmpeg took over {ENCODING_SECONDS} s, and was stopped. Try again.") from None
        except subprocess.CalledProcessError as error:
            raise InputError(
                f"ffmpeg failed: {error.stderr[-500:]}\nInstall a build of it that has libvpx."
            ) from None

        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(Path(folder, "video.webm"), destination)


def _draw_frame(screenshot: bytes, caption: list[str], file: Path) -> None:
    from PIL import Image, ImageDraw, ImageFont

    with Image.open(io.BytesIO(screenshot)) as screen:
        frame = Image.new("RGB", (screen.width, screen.height + CAPTION_PIXELS), "#1d2429")
        frame.paste(screen)
        corner = (12, screen.height + 7)

    lines = "\n".join(one_line(line) for line in caption)
    ImageDraw.Draw(frame).multiline_text(corner, lines, fill="white", font=ImageFont.load_default(17))
    frame.save(file, compress_level=1)
