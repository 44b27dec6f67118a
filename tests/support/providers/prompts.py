"""Reading a chat-shaped request: its images, its size in tokens, and its prefixes for a prompt cache."""

import hashlib
import json
import re

IMAGE_TOKENS = 100


def parts(message):
    content = message.get("content") or []
    return [text_part(content)] if isinstance(content, str) else content


def text_part(text):
    return {"type": "text", "text": text}


def image_part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def chat_message(role, content, **fields):
    """Build a chat message from a list of parts. Content that is all text becomes one string."""
    if all(part["type"] == "text" for part in content):
        content = "\n".join(part["text"] for part in content)
    return {"role": role, "content": content, **fields}


def chat_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def chat_tool(name, description, parameters):
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def count_images(message):
    return sum(part["type"] == "image_url" for part in parts(message))


def count_tokens(value):
    """Count four characters as a token. Inline data has a fixed cost, whatever its size."""
    text = re.sub(
        r"(?<=base64,)[\w+/=]+|(?<=\"data\": \")[\w+/=]+", "x" * IMAGE_TOKENS * 4, json.dumps(value)
    )
    return len(text) // 4 + 1


def prefixes(model, blocks):
    """Return a hash and a token count for each prefix of the blocks, shortest first."""
    digest = hashlib.sha256(model.encode())
    tokens = 0
    found = []
    for block in blocks:
        digest.update(json.dumps(block, sort_keys=True).encode())
        tokens += count_tokens(block)
        found.append((digest.hexdigest(), tokens))
    return found
