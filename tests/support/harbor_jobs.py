"""Harbor job folders, laid out as Harbor 0.26 writes them."""

import json

KEY = "sk-made-up-0123456789abcdef"


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        content = json.dumps(content, indent=1)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())


def raised(kind, message="It went wrong."):
    return {
        "exception_type": kind,
        "exception_message": message,
        "exception_traceback": "Traceback",
        "occurred_at": "2026-03-01T10:02:00Z",
    }


def trajectory(*steps, **fields):
    numbered = [{"step_id": number, **step} for number, step in enumerate(steps, start=1)]
    agent = {"name": "terminus-2", "version": "2.0"}
    return {"schema_version": "ATIF-v1.8", "agent": agent, "steps": numbered, **fields}


def asks(message, **fields):
    return {"source": "user", "message": message, **fields}


def says(message, **fields):
    return {"source": "agent", "message": message, **fields}


def calls(call_id, command, output, **result):
    call = {"tool_call_id": call_id, "function_name": "bash", "arguments": {"command": command}}
    observation = {"results": [{"source_call_id": call_id, "content": output, **result}]}
    return says("", tool_calls=[call], observation=observation)


def write_trial(job, task, rewards, files=None, *, options=None, suffix="a", **fields):
    """Write a trial with these rewards and files. `fields` replace those of its result.json."""
    name = f"{task.rpartition('/')[2]}__{suffix}"
    config = {
        "task": {"path": f"tasks/{task}"},
        "timeout_multiplier": 1.0,
        "agent": {
            "name": "terminus-2",
            "model_name": "openai/m-7b",
            "kwargs": {"api_key": KEY, **(options or {})},
            "env": {"OPENAI_API_KEY": KEY},
        },
    }
    result = {
        "task_name": task,
        "trial_name": name,
        "trial_uri": f"file:///jobs/{job.name}/{name}",
        "task_id": config["task"],
        "task_checksum": "c0ffee",
        "config": config,
        "agent_info": {
            "name": "terminus-2",
            "version": "2.0",
            "model_info": {"name": "m-7b", "provider": "openai"},
        },
        "agent_result": {
            "n_input_tokens": 900,
            "n_cache_tokens": 600,
            "n_output_tokens": 40,
            "cost_usd": 0.25,
        },
        "verifier_result": None if rewards is None else {"rewards": rewards},
        "started_at": f"2026-03-01T10:00:{len(job.name):02}Z",
        "agent_execution": {"started_at": "2026-03-01T10:01:00Z", "finished_at": "2026-03-01T10:01:12.5Z"},
    }
    write(job / "job.log", "")
    everything = {"result.json": result | fields, "config.json": config, "trial.log": "", **(files or {})}
    for path, content in everything.items():
        write(job / name / path, content)
    return job / name
