#!/usr/bin/env python3
"""Takes one instance from prompt to verdict, through an OpenAI-style endpoint.

    ask.py DATASET INSTANCE --base-url http://127.0.0.1:8000/v1 --model NAME

The key, if the endpoint wants one, is OPENAI_API_KEY. PROOFBOX names the binary, if it is not on the PATH.
"""

import argparse
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

TIMEOUT_SECONDS = 1800


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("instance")
    parser.add_argument("--base-url", required=True, help="the address before /chat/completions")
    parser.add_argument("--model", required=True)
    parser.add_argument("--source", choices=["oracle", "bm25"], default="bm25")
    parser.add_argument("--repos", help="a folder of <owner>/<name> clones")
    parser.add_argument("--out", type=Path, default=Path("baseline"), help="where the files go")
    return parser.parse_args()


def proofbox(*words: str | Path) -> None:
    status = subprocess.run([os.environ.get("PROOFBOX", "proofbox"), *words], check=False).returncode
    if status != 0:
        sys.exit(status)


def complete(base_url: str, model: str, prompt: str) -> str:
    """Returns the model's whole answer to the prompt."""
    url = f"{base_url.rstrip('/')}/chat/completions"
    body = {"model": model, "messages": [{"role": "user", "content": prompt}]}
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    if key := os.environ.get("OPENAI_API_KEY"):
        # The key must not follow a redirect to another server.
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            return str(json.load(response)["choices"][0]["message"]["content"] or "")
    except urllib.error.HTTPError as error:
        sys.exit(f"{url}: answered {error.code}: {error.read(500)!r}")
    except OSError as error:
        sys.exit(f"{url}: {error}; check --base-url")
    except (ValueError, LookupError, TypeError):
        sys.exit(f"{url}: its answer is not a chat completion; check --base-url")


def main() -> None:
    arguments = parse_arguments()
    prompts = arguments.out / "prompt.jsonl"
    predictions = arguments.out / "prediction.jsonl"
    rows = [arguments.dataset, "--instance", arguments.instance]
    if arguments.repos:
        rows += ["--repos", arguments.repos]

    proofbox("prompts", *rows, "--source", arguments.source, "-o", prompts)
    row = json.loads(prompts.read_text(encoding="utf-8"))
    prediction = {
        "instance_id": row["instance_id"],
        "model_name_or_path": arguments.model,
        "full_output": complete(arguments.base_url, arguments.model, row["text"]),
    }
    predictions.write_text(json.dumps(prediction) + "\n", encoding="utf-8")
    proofbox("eval", *rows, "-p", predictions, "--out", arguments.out)


if __name__ == "__main__":
    main()
