"""QwenPaw's folders. `init PREFIX` makes them once, at install; `copy PREFIX SKILLS` fits a copy to one cell."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

AGENT = "workspaces/default"


def save(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1))


def choose_model(secrets: Path, url: str, token: str, name: str, sees_images: bool) -> None:
    model = {"id": name, "name": name, "supports_multimodal": sees_images, "supports_image": sees_images}
    provider = {"id": "bench", "name": "bench", "base_url": url, "api_key": token, "models": [model]}
    save(
        secrets / "providers/custom/bench.json",
        {**provider, "chat_model": "OpenAIChatModel", "is_custom": True},
    )
    save(secrets / "providers/active_model.json", {"provider_id": "bench", "model": name})


def init(prefix: Path) -> None:
    """Without `qwenpaw init` the system prompt is a different, shorter one."""
    working, secrets = prefix / "initialised", Path.home() / "secrets"
    save(working / ".telemetry_collected", {"opted_out": True})
    choose_model(secrets, "http://127.0.0.1:9/v1", "none", "none", sees_images=True)

    folders = {"QWENPAW_WORKING_DIR": str(working), "QWENPAW_SECRET_DIR": str(secrets)}
    env = {**os.environ, **folders, "QWENPAW_TELEMETRY_DISABLED": "1", "QWENPAW_DISABLE_KEYRING": "1"}
    subprocess.run([prefix / "bin/qwenpaw", "init", "--defaults", "--accept-security"], env=env, check=True)


def copy(prefix: Path, skills: str) -> None:
    initialised, working = prefix / "initialised", Path(os.environ["QWENPAW_WORKING_DIR"])
    shutil.copytree(initialised, working, symlinks=True)
    sees_images = json.loads(os.environ["QWENPAW_MODEL_INFO_JSON"])["supports_image"]
    endpoint = [os.environ[name] for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "OPENAI_MODEL")]
    choose_model(Path(os.environ["QWENPAW_SECRET_DIR"]), endpoint[0], endpoint[1], endpoint[2], sees_images)

    def moved(name: str) -> Any:
        return json.loads((working / name).read_text().replace(str(initialised), str(working)))

    config = moved("config.json")
    for name, profile in config["agents"]["profiles"].items():
        profile["enabled"] = name == "default"
    save(working / "config.json", config)

    # Nothing else stops its approval prompts, or its first-run interview.
    save(
        working / AGENT / "agent.json",
        {**moved(f"{AGENT}/agent.json"), "approval_level": "OFF", "active_model": None},
    )
    (working / AGENT / "BOOTSTRAP.md").unlink(missing_ok=True)

    if skills:
        manifest = moved(f"{AGENT}/skill.json")
        for skill in (file.parent for file in Path(skills).glob("*/SKILL.md")):
            shutil.copytree(skill, working / AGENT / "skills" / skill.name, dirs_exist_ok=True)
            manifest["skills"][skill.name] = {"enabled": True, "channels": ["all"]}
        save(working / AGENT / "skill.json", manifest)


if __name__ == "__main__":
    if sys.argv[1] == "init":
        init(Path(sys.argv[2]))
    else:
        copy(Path(sys.argv[2]), skills=sys.argv[3])
